apiVersion: v1
kind: Namespace
metadata:
  name: fleetwarden
  labels:
    pod-security.kubernetes.io/enforce: restricted

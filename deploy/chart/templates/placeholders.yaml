{{- if .Values.rbac.placeholders -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: fleetwarden-placeholder
  labels: {{- include "fleetwarden.labels" . | nindent 4 }}
description: Pods that hold room for the replacement of a pod that fleetwarden is about to evict.
# The lowest priority for which cluster-autoscaler adds a node by default.
value: -10
preemptionPolicy: Never
{{- end }}

apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - fleetwarden.yaml
# No image is published: put yours here.
images:
  - name: localhost/fleetwarden
    newName: localhost/fleetwarden

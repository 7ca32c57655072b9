{{/*
This runs after the release is deleted, when no controller is left to put anything back. The release's
ServiceAccount is gone by then, so the hook brings its own, which exists only while it runs.
*/}}
{{- define "fleetwarden.hook" -}}
labels: {{- include "fleetwarden.labels" (first .) | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.cleanupOnUninstall -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetwarden-cleanup
  {{- include "fleetwarden.hook" (list . 0) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [get, list, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [fleetwarden]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetwarden-cleanup
  namespace: {{ .Release.Namespace | quote }}
  {{- include "fleetwarden.hook" (list . 0) | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleetwarden-state]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleetwarden-webhook-ca]
    verbs: [delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetwarden]
    verbs: [get]
  {{- if .Values.rbac.placeholders }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, delete]
  {{- end }}
---
{{ include "fleetwarden.identity" (dict "name" "fleetwarden-cleanup" "namespace" .Release.Namespace "metadata" (include "fleetwarden.hook" (list . 1))) }}
{{- include "fleetwarden.repairRights" (dict "root" . "name" "fleetwarden-cleanup" "isCleanup" true "metadata" (include "fleetwarden.hook" (list . 1))) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fleetwarden-cleanup
  namespace: {{ .Release.Namespace | quote }}
  {{- include "fleetwarden.hook" (list . 2) | nindent 2 }}
spec:
  backoffLimit: 3
  # Within Helm's default time-out, and so that a Job that cannot start does not run days later.
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/name" "fleetwarden" "app.kubernetes.io/component" "cleanup") (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: fleetwarden-cleanup
      restartPolicy: Never
      {{- /* With a toleration of every taint, it would favour a drained node, where it may never start. */}}
      {{- $named := list }}
      {{- range .Values.tolerations }}{{ if .key }}{{ $named = append $named . }}{{ end }}{{ end }}
      {{- with $named }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "fleetwarden.pod" . | nindent 6 }}
      containers:
        - name: cleanup
          args:
            - cleanup
            - --namespace={{ .Release.Namespace }}
          {{- include "fleetwarden.container" . | nindent 10 }}
{{- end }}

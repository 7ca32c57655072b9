{{- if not .Values.existingConfigMap }}
{{- range .Values.config.agents }}
{{- if and (kindIs "map" .evict) (eq (toString .evict.method) "delete") (not $.Values.rbac.allowPodDelete) }}
{{- fail (printf "agent %v has evict.method: delete, which needs rbac.allowPodDelete=true" .name) }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "fleetwarden.configMap" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetwarden.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
{{- end }}

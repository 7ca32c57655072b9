{{- if not .Values.existingConfigMap }}
{{- $config := include "fleetwarden.config" . | fromYaml }}
{{- if not (kindIs "slice" $config.agents) }}
{{- fail (printf "configFile is not a configuration in UTF-8; `fleetwarden check` says why %v" ($config.Error | default "")) }}
{{- end }}
{{- if and (eq (get (include "fleetwarden.uses" . | fromYaml) "room") "reserve") (not .Values.rbac.placeholders) }}
{{- fail "arbiter.room: reserve needs rbac.placeholders=true" }}
{{- end }}
{{- range $config.agents }}
{{- if and (kindIs "map" .evict) (eq (toString .evict.method) "delete") (not $.Values.rbac.allowPodDelete) }}
{{- fail (printf "agent %v has evict.method: delete, which needs rbac.allowPodDelete=true" .name) }}
{{- end }}
{{- $namespace := .daemonSet | default (dig "namespace" "" (.pods | default dict)) | toString | splitList "/" | first }}
{{- if and (hasKey . "restart") (not $.Values.rbac.allowPodDelete) (not (has $namespace ($.Values.rbac.restartIn | default list))) }}
{{- fail (printf "agent %v has restart, which needs %s in rbac.restartIn" .name $namespace) }}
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
    {{- include "fleetwarden.config" . | nindent 4 }}
{{- end }}

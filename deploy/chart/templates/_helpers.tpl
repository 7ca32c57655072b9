{{/*
Names do not depend on the release. Two controllers in one cluster would lift each other's taints,
so a second release must collide with the first.
*/}}

{{- define "fleetwarden.selector" -}}
app.kubernetes.io/name: fleetwarden
app.kubernetes.io/component: controller
{{- end }}

{{- define "fleetwarden.labels" -}}
app.kubernetes.io/name: fleetwarden
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root context and further labels. */}}
{{- define "fleetwarden.labelsWith" -}}
{{ merge (include "fleetwarden.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "fleetwarden.configMap" -}}
{{ .Values.existingConfigMap | default "fleetwarden" }}
{{- end }}

{{/* What the controller's pod and the cleanup pod share. */}}
{{- define "fleetwarden.pod" -}}
enableServiceLinks: false
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- end }}

{{- define "fleetwarden.image" -}}
{{- $image := .Values.image -}}
{{- if $image.digest -}}
{{ printf "%s@%s" $image.repository $image.digest }}
{{- else -}}
{{- /* A tag of digits in a values file arrives as a float, which prints with an exponent. */ -}}
{{- $tag := ternary (int64 $image.tag) $image.tag (kindIs "float64" $image.tag) -}}
{{ printf "%s:%v" $image.repository ($tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{- define "fleetwarden.container" -}}
image: {{ include "fleetwarden.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A ServiceAccount, bound to the ClusterRole and Role of its name. Takes name, namespace and metadata. */}}
{{- define "fleetwarden.identity" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .name }}
  namespace: {{ .namespace | quote }}
  {{- .metadata | nindent 2 }}
{{- range $role := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata:
  name: {{ $.name }}
  {{- if eq $role "Role" }}
  namespace: {{ $.namespace | quote }}
  {{- end }}
  {{- $.metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.name }}, namespace: {{ $.namespace | quote }}}
{{- end }}
{{- end }}

{{/* The configuration as YAML. The chart cannot see the one in an existing ConfigMap. */}}
{{- define "fleetwarden.config" -}}
{{- if .Values.existingConfigMap }}{}
{{- else if .Values.configFile }}{{ .Values.configFile | replace "\r\n" "\n" | trimPrefix "\ufeff" | trimSuffix "\n" }}
{{- else }}{{ toYaml .Values.config }}
{{- end }}
{{- end }}

{{/* The configuration's keys that need a right, as one YAML map. `room` and `nodeFit` are in lower case. */}}
{{- define "fleetwarden.uses" -}}
{{- $config := include "fleetwarden.config" . | fromYaml }}
{{- $uses := dict "history" (toString $config.history | lower) }}
{{- range $config.agents }}
{{- $uses = merge $uses (pick . "csiDriver" "deviceDriver") }}
{{- if and (kindIs "map" .evict) (kindIs "map" .evict.pods) }}
{{- $uses = merge $uses (pick .evict.pods "usingCsiDriver" "usingDeviceDriver") }}
{{- end }}
{{- end }}
{{- if kindIs "map" $config.arbiter }}
{{- range $key, $value := pick $config.arbiter "room" "nodeFit" }}
{{- $_ := set $uses $key (toString $value | lower) }}
{{- end }}
{{- end }}
{{- toYaml $uses }}
{{- end }}

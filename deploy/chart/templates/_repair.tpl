{{/*
The roles and bindings for what `rbac.restartIn` and `rbac.repair` grant: one pair for each namespace that is named,
and one for the cluster. `cleanup` only removes marks, so it gets only the verbs that it needs for that.
Takes `root`, the ServiceAccount's `name`, the objects' `metadata`, and `isCleanup`.
*/}}
{{- define "fleetwarden.repairRights" -}}
{{- $rbac := .root.Values.rbac }}
{{- $repair := $rbac.repair | default dict }}
{{- $grants := list }}
{{- range $repair.create }}
{{- $grants = append $grants (list (.namespace | default "") .apiGroup .resource (list "get" "create" "delete")) }}
{{- end }}
{{- range $repair.templates }}
{{- $verbs := list "get" "create" "patch" "delete" }}
{{- $grants = append $grants (list .namespace .apiGroup .resource $verbs) }}
{{- $grants = append $grants (list .namespace .apiGroup (printf "%stemplates" (trimSuffix "s" .resource)) (list "get")) }}
{{- $grants = append $grants (list (.leaseNamespace | default "medik8s-leases") "coordination.k8s.io" "leases" $verbs) }}
{{- end }}
{{- if $repair.condition }}
{{- $grants = append $grants (list "" "" "nodes/status" (list "patch")) }}
{{- end }}
{{- if not .isCleanup }}
{{- if $repair.deleteNode }}
{{- $grants = append $grants (list "" "" "nodes" (list "delete")) }}
{{- end }}
{{- range $rbac.restartIn }}
{{- $grants = append $grants (list . "" "pods" (list "delete")) }}
{{- end }}
{{- end }}

{{- $rules := dict }}
{{- range $grants }}
{{- $verbs := last . }}
{{- if and $.isCleanup (has "create" $verbs) }}{{ $verbs = list "get" "delete" }}{{ end }}
{{- $rule := dict "apiGroups" (list (index . 1)) "resources" (list (index . 2)) "verbs" $verbs }}
{{- $_ := set $rules (first .) (append (get $rules (first .) | default list) $rule | uniq) }}
{{- end }}

{{- range $namespace, $ownRules := $rules }}
{{- $role := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- range $kind := list $role (printf "%sBinding" $role) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $.name }}-repair
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  {{- $.metadata | nindent 2 }}
{{- if eq $kind $role }}
rules: {{- toYaml $ownRules | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $role }}, name: {{ $.name }}-repair}
subjects:
  - {kind: ServiceAccount, name: {{ $.name }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

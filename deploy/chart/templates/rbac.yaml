{{- $metadata := printf "labels:%s" (include "fleetwarden.labels" . | nindent 2) -}}
{{ include "fleetwarden.identity" (dict "name" "fleetwarden" "namespace" .Release.Namespace "metadata" $metadata) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleetwarden
  {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # The size of a workload of any other kind.
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  - apiGroups: [fleetwarden.io]
    resources: [podmigrationjobs]
    verbs: [list, watch, delete]
  - apiGroups: [fleetwarden.io]
    resources: [podunavailablebudgets]
    verbs: [get, list, watch]
  - apiGroups: [fleetwarden.io]
    resources: [podmigrationjobs/status, podunavailablebudgets/status]
    verbs: [patch]
  {{- $uses := include "fleetwarden.uses" . | fromYaml }}
  {{- if or .Values.rbac.readCsiNodes $uses.csiDriver }}
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  {{- end }}
  {{- if or .Values.rbac.readResourceSlices $uses.deviceDriver }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  {{- end }}
  {{- $checksNodes := or (has $uses.room (list "check" "reserve")) (has $uses.nodeFit (list "true" "yes" "on")) }}
  {{- if or .Values.rbac.readVolumes .Values.rbac.placeholders $uses.usingCsiDriver $checksNodes }}
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  {{- end }}
  {{- if or .Values.rbac.readResourceClaims $uses.usingDeviceDriver }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- end }}
  {{- if .Values.rbac.allowPodDelete }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # The DisruptionTarget condition, set before a delete.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.budgets.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [fleetwarden]
    verbs: [get, create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleetwarden
  namespace: {{ .Release.Namespace | quote }}
  {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "fleetwarden.configMap" . | quote }}]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [fleetwarden-state]
    verbs: [get, list, watch, patch]
  {{- if not (has $uses.history (list "false" "no" "off")) }}
  # The history has one ConfigMap for each of 32 days.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      {{- range until 32 }}
      - fleetwarden-history-{{ . }}
      {{- end }}
    verbs: [get, update]
  {{- end }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [fleetwarden]
    verbs: [get, update]
  # RBAC cannot narrow a POST by name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- if .Values.rbac.placeholders }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  {{- end }}
  {{- if and .Values.budgets.enabled (not .Values.budgets.certificateSecret) }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [fleetwarden-webhook-ca]
    verbs: [get, patch]
  {{- end }}
{{- include "fleetwarden.repairRights" (dict "root" . "name" "fleetwarden" "metadata" $metadata) }}

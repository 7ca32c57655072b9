{{- $budgets := .Values.budgets -}}
{{- $certificate := and $budgets.enabled $budgets.certificateSecret -}}
{{- /* `helm upgrade --reuse-values` leaves out the values that the earlier chart did not have. */ -}}
{{- $hostNetwork := and $budgets.enabled $budgets.hostNetwork -}}
{{- $webhookPort := $budgets.port | default 9443 | int -}}
{{- $metricsPort := .Values.metricsPort | default 8080 | int -}}
{{- if and $budgets.enabled (eq $webhookPort $metricsPort) -}}
{{- fail "budgets.port and metricsPort must differ" -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetwarden.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $hostNetwork }}
    # A node's ports fit one replica, so an extra pod might find no node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "fleetwarden.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "fleetwarden.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: fleetwarden
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "fleetwarden.pod" . | nindent 6 }}
      # Unlike anti-affinity, this still fits a cluster of one node.
      topologySpreadConstraints:
        {{- range $key, $otherwise := dict "kubernetes.io/hostname" "DoNotSchedule" "topology.kubernetes.io/zone" "ScheduleAnyway" }}
        - topologyKey: {{ $key }}
          whenUnsatisfiable: {{ $otherwise }}
          maxSkew: 1
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "fleetwarden.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: fleetwarden
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --config-map={{ include "fleetwarden.configMap" . }}
            - --listen=[::]:{{ $metricsPort }}
            - --log-format={{ .Values.logFormat }}
            {{- if $budgets.enabled }}
            - --webhook-listen=[::]:{{ $webhookPort }}
            - --webhook-service=fleetwarden-webhook
            - --webhook-failure-policy={{ $budgets.failurePolicy }}
            - --webhook-shutdown-delay=5s
            {{- end }}
            {{- if .Values.rbac.placeholders }}
            - {{ printf "--placeholder-image=%s" (include "fleetwarden.image" .) | quote }}
            {{- range .Values.imagePullSecrets }}
            - {{ printf "--placeholder-pull-secret=%v" .name | quote }}
            {{- end }}
            {{- end }}
            {{- if $certificate }}
            - --webhook-cert-dir=/etc/fleetwarden/tls
            {{- end }}
          {{- include "fleetwarden.container" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ $metricsPort }}}
            {{- if $budgets.enabled }}
            - {name: webhook, containerPort: {{ $webhookPort }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 3
      {{- if $certificate }}
          volumeMounts:
            - {name: tls, mountPath: /etc/fleetwarden/tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: {{ $certificate | quote }}}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fleetwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetwarden.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fleetwarden.selector" . | nindent 6 }}

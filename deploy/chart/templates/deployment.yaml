{{- $budgets := .Values.budgets -}}
{{- $certificate := and $budgets.enabled $budgets.certificateSecret -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetwarden
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fleetwarden.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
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
            - --listen=0.0.0.0:8080
            - --log-format={{ .Values.logFormat }}
            {{- if $budgets.enabled }}
            - --webhook-listen=0.0.0.0:9443
            - --webhook-service=fleetwarden-webhook
            - --webhook-failure-policy={{ $budgets.failurePolicy }}
            {{- end }}
            {{- if $certificate }}
            - --webhook-cert-dir=/etc/fleetwarden/tls
            {{- end }}
          {{- include "fleetwarden.container" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if $budgets.enabled }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- if $budgets.enabled }}
          # Keeps answering until the API servers have seen the endpoint go.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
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

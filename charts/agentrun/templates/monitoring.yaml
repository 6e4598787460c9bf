{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "agentrun.metadata" (list $ "agentrun" .labels) }}
spec:
  selector:
    matchLabels:
      {{- include "agentrun.selector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints: [{port: metrics, path: /metrics, interval: {{ .interval }}}]
{{- end }}
{{- end }}
{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
{{- $claim := $.Values.journal.sqlite.existingClaim | default "agentrun-journal" }}
{{- $selector := printf "namespace=%q, persistentvolumeclaim=%q" $.Release.Namespace $claim }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "agentrun.metadata" (list $ "agentrun" .labels) }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | replace `persistentvolumeclaim="agentrun-journal"` $selector | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "agentrun.clusterMetadata" (list $ "agentrun-dashboard" .labels) }}
  namespace: {{ .namespace | default $.Release.Namespace | quote }}
data:
  agentrun.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}

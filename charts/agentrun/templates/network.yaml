apiVersion: v1
kind: Service
{{ include "agentrun.metadata" (list . "agentrun-journal" (dict "app.kubernetes.io/component" "journal")) }}
spec:
  selector: {{- include "agentrun.selector" . | nindent 4 }}
  ports: [{name: https, port: 8443, targetPort: https}]
---
apiVersion: v1
kind: Service
{{ include "agentrun.metadata" (list . "agentrun-operator" (dict "app.kubernetes.io/component" "metrics")) }}
spec:
  selector: {{- include "agentrun.selector" . | nindent 4 }}
  ports: [{name: metrics, port: 8080, targetPort: metrics}]
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "agentrun.metadata" (list . "agentrun-operator") }}
spec:
  podSelector:
    matchLabels: {{- include "agentrun.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Traces come through the API server's proxy, which no selector can name. Every caller needs a token in any case.
    - ports: [{port: 8443, protocol: TCP}]
      {{- with .Values.networkPolicy.apiServerCIDRs }}
      from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: agentrun.dev/run-uid, operator: Exists}]
        {{- range . }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
      {{- end }}
    # The metrics show every tenant's spend, and a run's HTTP tool could fetch them.
    - ports: [{port: 8080, protocol: TCP}]
      from:
        {{- with .Values.networkPolicy.metricsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: agentrun.dev/run-uid, operator: DoesNotExist}]
        {{- end }}
{{- end }}

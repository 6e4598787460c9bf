{{- if not (or .Values.journal.postgres.urlSecretRef.name .Values.journal.sqlite.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "agentrun.metadata" (list . "agentrun-journal") }}
  annotations: {{- include "agentrun.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: {{ .Values.journal.sqlite.size | quote }}
  {{- with .Values.journal.sqlite.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}

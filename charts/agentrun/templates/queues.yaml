{{- /* Helm cannot create a resource in the same pass as its CRD, so the operator applies these. */ -}}
apiVersion: v1
kind: ConfigMap
{{ include "agentrun.metadata" (list . "agentrun-queues") }}
data:
  queues.json: {{ include "agentrun.queues" . | quote }}

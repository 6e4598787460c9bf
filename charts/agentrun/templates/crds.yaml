{{- /* Helm never upgrades a chart's crds/ folder, so these are templates. Deleting a CRD would delete every run. */}}
{{- if .Values.crds.enabled }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
{{ include "agentrun.clusterMetadata" (list $ $crd.metadata.name) }}
  annotations: {{- include "agentrun.keep" $ | nindent 4 }}
spec: {{ toJson $crd.spec }}
{{- end }}
{{- end }}

{{- define "agentrun.testMetadata" -}}
metadata:
  name: agentrun-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {app.kubernetes.io/name: agentrun-test, app.kubernetes.io/part-of: agentrun}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "agentrun.testMetadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "agentrun.testMetadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agentrun-submitter}
subjects: [{kind: ServiceAccount, name: agentrun-test, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: v1
kind: Pod
{{ include "agentrun.testMetadata" . }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  restartPolicy: Never
  serviceAccountName: agentrun-test
  {{- include "agentrun.placement" . | nindent 2 }}
  containers:
    - name: test
      command: [python, -c, {{ .Files.Get "files/selftest.py" | quote }}]
      {{- include "agentrun.container" . | nindent 6 }}
      env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 128Mi}

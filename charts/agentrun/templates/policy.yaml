{{- /* A name is checked only when it is written, or everyone who later touched the object would be refused. */}}
{{- $approval := dict "resource" "agentapprovals" "by" "spec.by" "when" "oldObject == null" }}
{{- $cancel := dict "resource" "agentruns" "by" "spec.cancel.by" }}
{{- $_ := set $cancel "when" "has(object.spec.cancel) && (oldObject == null || !has(oldObject.spec.cancel))" }}
{{- $checks := dict "agentrun-approved-by" $approval "agentrun-cancelled-by" $cancel }}
{{- /* The CRDs keep unknown fields, which the API server would otherwise drop for a client that is not strict. */}}
{{- range $path, $_ := .Files.Glob "files/unknown-fields/*.cel" }}
{{- $resource := base $path | trimSuffix ".cel" }}
{{- $check := dict "resource" $resource "unknown" ($.Files.Get $path | trim) }}
{{- $_ := set $check "when" "oldObject == null || object.spec != oldObject.spec" }}
{{- $_ := set $checks (printf "agentrun-fields-of-%s" $resource) $check }}
{{- end }}
{{- range $name, $check := $checks }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "agentrun.clusterMetadata" (list $ $name) }}
  {{- /* The CRDs outlive an uninstall, and a name forged meanwhile would be believed after the next install. */}}
  annotations: {{- include "agentrun.keep" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [agentrun.dev]
        apiVersions: ["*"]
        resources: [{{ $check.resource }}]
        operations: [CREATE, UPDATE]
  matchConditions:
    - {name: newly-written, expression: {{ quote $check.when }}}
  {{- if $check.by }}
  validations:
    - expression: object.{{ $check.by }} == request.userInfo.username
      message: {{ $check.by }} must be your own user name
      messageExpression: "'{{ $check.by }} must be your own user name, ' + request.userInfo.username"
      reason: Forbidden
  {{- else }}
  variables:
    - {name: unknown, expression: {{ quote $check.unknown }}}
  validations:
    - expression: variables.unknown == ''
      message: the spec has an unknown field
      messageExpression: "'unknown field:' + variables.unknown"
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "agentrun.clusterMetadata" (list $ $name) }}
  annotations: {{- include "agentrun.keep" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

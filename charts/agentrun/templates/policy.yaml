{{- /* A name is checked only when it is written, or everyone who later touched the object would be refused. */}}
{{- $approval := dict "resource" "agentapprovals" "field" "spec.by" "operations" (list "CREATE") }}
{{- $cancel := dict "resource" "agentruns" "field" "spec.cancel.by" "operations" (list "CREATE" "UPDATE") }}
{{- $_ := set $cancel "when" "has(object.spec.cancel) && (oldObject == null || !has(oldObject.spec.cancel))" }}
{{- range $name, $check := dict "agentrun-approved-by" $approval "agentrun-cancelled-by" $cancel }}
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
        operations: {{ toJson $check.operations }}
  {{- with $check.when }}
  matchConditions:
    - {name: newly-set, expression: {{ quote . }}}
  {{- end }}
  validations:
    - expression: object.{{ $check.field }} == request.userInfo.username
      message: {{ $check.field }} must be your own user name
      messageExpression: "'{{ $check.field }} must be your own user name, ' + request.userInfo.username"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "agentrun.clusterMetadata" (list $ $name) }}
  annotations: {{- include "agentrun.keep" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

# The arguments are new each time, and the error is the same.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: tool-failures
  annotations: {demo/ends-with: ToolFailures}
spec:
  task: Describe every floor.
  model: {name: curious, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/fail/500"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  limits: {maxConsecutiveFailures: 3}

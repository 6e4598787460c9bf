# The model wants more calls than the run may make. The tool receives exactly three.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: tool-call-budget
  annotations: {demo/ends-with: ToolCallBudget}
spec:
  task: Describe every floor.
  model: {name: curious, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  limits: {maxToolCalls: 3}

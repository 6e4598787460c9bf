# The model always has one more question.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: max-steps
  annotations: {demo/ends-with: MaxSteps}
spec:
  task: Describe every floor.
  model: {name: curious, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  limits: {maxSteps: 4}

# The conversation grows until the next request could pass the budget. That request is not sent.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: token-budget
  annotations: {demo/ends-with: TokenBudget}
spec:
  task: Describe every floor.
  model: {name: curious, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  limits: {maxTokens: 3000}

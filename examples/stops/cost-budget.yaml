# The same as a token budget, in money.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: cost-budget
  annotations: {demo/ends-with: CostBudget}
spec:
  task: Describe every floor.
  model:
    name: curious
    baseURL: http://playground:8080/v1
    pricing: {inputPerMillionTokens: "3", outputPerMillionTokens: "15"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  limits: {maxCost: "0.01"}

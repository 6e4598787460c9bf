# The prompt is longer than the model's context.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: context-overflow
  annotations: {demo/ends-with: ContextOverflow}
spec:
  task: How many desks are there?
  model: {name: tiny, baseURL: "http://playground:8080/v1"}

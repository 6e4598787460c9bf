# The server has no model of this name.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: model-error
  annotations: {demo/ends-with: ModelError}
spec:
  task: How many desks are there?
  model: {name: retired, baseURL: "http://playground:8080/v1"}

# The model's replies are empty.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: no-action
  annotations: {demo/ends-with: NoAction}
spec:
  task: How many desks are there?
  model: {name: silent, baseURL: "http://playground:8080/v1"}

# The demo cancels this run while it waits for the model.
#   agentrun cancel cancelled
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: cancelled
  annotations: {demo/ends-with: Cancelled, demo/action: cancel, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: slow, baseURL: "http://playground:8080/v1"}

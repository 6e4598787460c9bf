# The demo kills this runner's process, which leaves no result.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: runner-crashed
  annotations: {demo/ends-with: RunnerCrashed, demo/action: kill, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: slow, baseURL: "http://playground:8080/v1"}

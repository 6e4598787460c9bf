# The demo kills this runner's process, and the run may not have another pod.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: runner-crashed
  annotations: {demo/ends-with: RunnerCrashed, demo/action: kill, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: slow, baseURL: "http://playground:8080/v1"}
  limits: {maxRestarts: 0}

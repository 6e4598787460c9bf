# The demo deletes this run's pod, and the run may not have another.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: pod-lost
  annotations: {demo/ends-with: PodLost, demo/action: delete-pod, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: slow, baseURL: "http://playground:8080/v1"}
  limits: {maxRestarts: 0}

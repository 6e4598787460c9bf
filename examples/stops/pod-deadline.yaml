# The demo freezes this runner's process, so that it cannot keep its own wall budget. The kubelet ends it.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: pod-deadline
  annotations: {demo/ends-with: PodDeadline, demo/action: freeze, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: slow, baseURL: "http://playground:8080/v1"}
  limits: {wallBudgetSeconds: 20}

# The model does not answer within the run's time.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: wall-budget
  annotations: {demo/ends-with: WallBudget}
spec:
  task: How many desks are there?
  model: {name: slow, baseURL: "http://playground:8080/v1"}
  limits: {wallBudgetSeconds: 3}

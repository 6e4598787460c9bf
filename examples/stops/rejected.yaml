# There is no queue of this name.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: rejected
  annotations: {demo/ends-with: Rejected, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: analyst, baseURL: "http://playground:8080/v1"}
  queueName: no-such-queue

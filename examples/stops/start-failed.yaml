# No node has this label, so the pod never starts.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: start-failed
  annotations: {demo/ends-with: StartFailed, demo/needs: cluster}
spec:
  task: How many desks are there?
  model: {name: analyst, baseURL: "http://playground:8080/v1"}
  limits: {startTimeoutSeconds: 5}
  pod:
    nodeSelector: {accelerator: quantum}

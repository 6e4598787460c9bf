# Every reply is cut off at the output cap.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: output-truncated
  annotations: {demo/ends-with: OutputTruncated}
spec:
  task: How many desks are there?
  model: {name: rambling, baseURL: "http://playground:8080/v1", maxOutputTokens: 64}

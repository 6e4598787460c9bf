# The runner's image has no Python tool of this name.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: tool-unavailable
  annotations: {demo/ends-with: ToolUnavailable}
spec:
  task: How many desks are there?
  model: {name: analyst, baseURL: "http://playground:8080/v1"}
  tools:
  - {name: forecast, effect: ReadOnly, python: {name: forecast}}

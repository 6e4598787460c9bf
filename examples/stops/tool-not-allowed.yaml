# The model keeps calling a tool that the run does not list. No call is sent.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: tool-not-allowed
  annotations: {demo/ends-with: ToolNotAllowed}
spec:
  task: Tidy up the calendar.
  model: {name: overreaching, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}

# The tool never answers.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: tool-timeout
  annotations: {demo/ends-with: ToolTimeout}
spec:
  task: Describe every floor.
  model: {name: curious, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/hang"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
    timeoutSeconds: 2

# The model keeps passing a number where the schema wants text. No call is sent.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: invalid-arguments
  annotations: {demo/ends-with: InvalidArguments}
spec:
  task: How many desks are there?
  model: {name: sloppy, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}

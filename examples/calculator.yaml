# Looks up two numbers at once, and multiplies them with a Python tool.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: calculator
  annotations: {demo/ends-with: Finished}
spec:
  task: How many desks does the building have?
  model: {name: analyst, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    description: Look up a fact about the building.
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  - {name: calculate, effect: ReadOnly, python: {name: calculator}}
  limits: {maxSteps: 10}

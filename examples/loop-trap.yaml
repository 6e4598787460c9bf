# The calculator's tools again. For this topic the lookup answers "try again" for ever, and the model obliges.
# The third identical call is never sent.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: loop-trap
  annotations: {demo/ends-with: RepeatGuard}
spec:
  task: How many parking spaces are there for each desk?
  model: {name: persistent, baseURL: "http://playground:8080/v1"}
  tools:
  - name: lookup
    description: Look up a fact about the building.
    http: {method: GET, url: "http://playground:8080/lookup"}
    parameters: {type: object, required: [topic], properties: {topic: {type: string}}}
  - {name: calculate, effect: ReadOnly, python: {name: calculator}}
  limits: {maxRepeats: 2}

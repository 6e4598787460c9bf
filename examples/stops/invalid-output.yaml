# The answer must be JSON of this shape, and the model gives prose.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: invalid-output
  annotations: {demo/ends-with: InvalidOutput}
spec:
  task: How many desks are there?
  model: {name: rambling, baseURL: "http://playground:8080/v1"}
  outputSchema: {type: object, required: [desks], properties: {desks: {type: integer}}}

# Needs no cluster and no API key:
#   python examples/playground.py &
#   agentrun run examples/quickstart.yaml --local
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: quickstart
spec:
  task: What is (17 + 4) * 2?
  model: {name: arithmetician, baseURL: "http://127.0.0.1:8080/v1"}
  tools:
  - {name: calculate, effect: ReadOnly, python: {name: calculator}}
  limits: {maxSteps: 5}

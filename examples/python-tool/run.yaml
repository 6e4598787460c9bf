# Build the Dockerfile here, and list the image in the queue's allow.images. For --local, `pip install` this folder.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: python-tool
spec:
  task: How many working days does February 2027 have?
  model: {name: qwen3, baseURL: "http://vllm.models:8000/v1"}
  pod: {image: "registry.example.com/runner-with-office-tools:1"}
  tools:
  - {name: working_days, effect: ReadOnly, python: {name: working_days}}

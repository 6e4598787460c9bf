# A real model on vLLM. Start the server with --enable-auto-tool-choice and the model's --tool-call-parser.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: vllm
spec:
  task: What is 1234 * 5678, less 9? Use the calculator.
  model:
    name: Qwen/Qwen3-8B
    baseURL: http://vllm.models:8000/v1
    parameters: {temperature: 0}
  tools:
  - {name: calculate, effect: ReadOnly, python: {name: calculator}}
  limits: {maxSteps: 8, maxTokens: 50000}

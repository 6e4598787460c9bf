# A hosted model, with a ceiling on what the run may cost. Set the prices to your provider's, and create the key:
#   kubectl create secret generic agent-model --from-literal=key="$OPENAI_API_KEY"
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: hosted-model
spec:
  task: What is 1234 * 5678, less 9? Use the calculator.
  model:
    name: gpt-4o-mini
    baseURL: https://api.openai.com/v1
    apiKeySecretRef: {name: agent-model, key: key}
    pricing: {inputPerMillionTokens: "0.15", outputPerMillionTokens: "0.60"}
  tools:
  - {name: calculate, effect: ReadOnly, python: {name: calculator}}
  limits: {maxSteps: 8, maxCost: "0.01"}

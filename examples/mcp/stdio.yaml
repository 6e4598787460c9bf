# Runs an MCP server as the runner's child. Build the Dockerfile here, and list the image in the queue's allow.images.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: mcp-stdio
spec:
  task: What time is it in Kolkata when it is 10:00 UTC?
  model: {name: qwen3, baseURL: "http://vllm.models:8000/v1"}
  pod: {image: "registry.example.com/runner-with-time:1"}
  tools:
  - name: time
    effect: ReadOnly
    mcp:
      command: [mcp-server-time]
      tools: [{name: convert_time}]

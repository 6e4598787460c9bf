ARG RUNNER_IMAGE=agentrun-runner
FROM $RUNNER_IMAGE
RUN pip install mcp-server-time

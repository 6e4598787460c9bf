# An ordinary image, with nothing of AgentRun in it. From this folder:
#
#   docker build -t REGISTRY/room-agent:1 .
FROM docker.io/library/python:3.11-slim-bookworm
RUN pip install --no-cache-dir openai-agents
WORKDIR /app
COPY rooms.py with_openai_agents.py ./
USER 65532:65532
ENTRYPOINT ["python", "with_openai_agents.py"]

# A framework's agent as a child process. From the repository's root, with the playground running:
#   PATH=$(dirname $(python -m benchmarks.environments frameworks)):$PATH agentrun run examples/own-agent/local.yaml --local
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata: {name: own-agent}
spec:
  task: Book a room for four at 10:00. My number is 555-0100.
  model: {name: room-assistant, baseURL: "http://127.0.0.1:8080/v1"}
  agent:
    command: [python, examples/own-agent/with_langchain.py]   # or with_openai_agents.py, with_pydantic_ai.py
    env:
    - {name: MODEL, value: room-assistant}
    - {name: ROOMS_URL, value: "http://127.0.0.1:8080"}
    - {name: OPENAI_AGENTS_DISABLE_TRACING, value: "1"}
  tools:
  - {name: find_rooms, effect: ReadOnly}
  - {name: check_slot, effect: ReadOnly}
  - {name: book_room, effect: Write, approval: Never, maxCalls: 1, sensitiveFields: [phone]}
  limits: {maxSteps: 10, wallBudgetSeconds: 120}

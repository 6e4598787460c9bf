# Uses two tools of notes_server.py, served as the Service `notes`. The model never sees the third, delete_notes.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: mcp-http
spec:
  task: Note that the studio has a camera, unless the notes say so already.
  model: {name: qwen3, baseURL: "http://vllm.models:8000/v1"}
  tools:
  - name: notes
    mcp:
      url: http://notes:8080/mcp
      tools:
      - {name: list_notes, effect: ReadOnly}
      - {name: add_note, approval: Never, maxCalls: 1}

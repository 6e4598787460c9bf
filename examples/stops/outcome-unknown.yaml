# The booking gets a 504, so it may have been made. The model wants to send it again, and is refused.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: outcome-unknown
  annotations: {demo/ends-with: OutcomeUnknown}
spec:
  task: Book the atrium.
  model: {name: impatient, baseURL: "http://playground:8080/v1"}
  tools:
  - name: book_room
    http: {method: POST, url: "http://playground:8080/fail/504"}
    parameters: {type: object}
    approval: Never

# A POST needs approval unless the run says otherwise. The demo denies this one.
#   agentrun deny approval-denied
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: approval-denied
  annotations: {demo/ends-with: ApprovalDenied, demo/action: deny}
spec:
  task: Book the atrium.
  model: {name: impatient, baseURL: "http://playground:8080/v1"}
  tools:
  - name: book_room
    http: {method: POST, url: "http://playground:8080/bookings"}
    parameters: {type: object}

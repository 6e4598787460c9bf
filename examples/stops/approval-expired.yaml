# Nobody decides in time.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: approval-expired
  annotations: {demo/ends-with: ApprovalExpired, demo/needs: cluster}
spec:
  task: Book the atrium.
  model: {name: impatient, baseURL: "http://playground:8080/v1"}
  tools:
  - name: book_room
    http: {method: POST, url: "http://playground:8080/bookings"}
    parameters: {type: object}
  limits: {approvalTimeoutSeconds: 5}

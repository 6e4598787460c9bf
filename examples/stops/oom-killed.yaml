# The model asks for more of the archive at once than the runner's memory holds. The kernel ends it.
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata:
  name: oom-killed
  annotations: {demo/ends-with: OOMKilled, demo/needs: cluster}
spec:
  task: Summarize the archive.
  model: {name: greedy, baseURL: "http://playground:8080/v1"}
  tools:
  - name: read_archive
    http: {method: GET, url: "http://playground:8080/archive"}
    parameters: {type: object}
    maxResultBytes: 1048576
  limits: {maxTokens: 1000000000}
  pod:
    resources: {limits: {memory: 72Mi}}

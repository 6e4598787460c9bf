# A run that brings its own vLLM server. It holds a GPU only while it has a pod: not while it is queued, suspended or
# awaiting approval.
#
#   kubectl apply -f examples/gpu/sidecar-model.yaml
apiVersion: v1
kind: Namespace
metadata: {name: research, labels: {tenant: research}}
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentQueue
metadata: {name: research}
spec:
  namespaceSelector:
    matchLabels: {tenant: research}
  quotas: [{resource: nvidia.com/gpu, nominalQuota: 2}]
  allow:
    # A tenant chooses the command, so an allowed image lets it run code of its own.
    images: ["vllm/vllm-openai:v0.11.0"]
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata: {name: sidecar-model, namespace: research}
spec:
  task: What is 17% of 2,340?
  model: {name: qwen3, baseURL: "http://localhost:8000/v1"}
  tools: [{name: calculate, effect: ReadOnly, python: {name: calculator}}]
  limits:
    startTimeoutSeconds: 1800  # pulling the image and the weights; the wall budget starts after it
  pod:
    volumes:
      - {name: cache, emptyDir: {}}  # a claim that the queue allows would keep the weights between runs
      - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
    sidecars:
      - name: vllm
        image: vllm/vllm-openai:v0.11.0
        command: [vllm, serve, Qwen/Qwen3-4B-Instruct-2507]
        args: [--served-model-name=qwen3, --max-model-len=32768, --enable-auto-tool-choice, --tool-call-parser=hermes]
        env:  # a run's containers never run as root, so the server needs a home and a user name
          - {name: HOME, value: /cache}
          - {name: TMPDIR, value: /cache}
          - {name: USER, value: vllm}
        resources:
          requests: {cpu: 2, memory: 16Gi}
          limits: {nvidia.com/gpu: 1, memory: 16Gi}
        readiness: {port: 8000, path: /health}
        volumeMounts: [{name: cache, mountPath: /cache}, {name: shm, mountPath: /dev/shm}]

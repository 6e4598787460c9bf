# One vLLM server on a GPU, shared by every run of a tenant. The runs themselves need no GPU.
#
#   kubectl create namespace models
#   KEY=$(openssl rand -hex 24)
#   kubectl create secret generic vllm --namespace models --from-literal key="$KEY"
#   kubectl create secret generic vllm --namespace agentrun-system --from-literal key="$KEY"
#   kubectl apply -f examples/gpu/shared-model.yaml
#
# The key is in no tenant's namespace, so the queue's budget is the only way to the model.
apiVersion: apps/v1
kind: Deployment
metadata: {name: vllm, namespace: models}
spec:
  strategy: {type: Recreate}  # a second pod would wait for the first one's GPU
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      enableServiceLinks: false  # vLLM would take the Service's VLLM_PORT for its own setting
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          command: [vllm, serve, Qwen/Qwen3-4B-Instruct-2507]
          args: [--served-model-name=qwen3, --max-model-len=32768, --enable-auto-tool-choice, --tool-call-parser=hermes]
          env:
            - name: VLLM_API_KEY
              valueFrom: {secretKeyRef: {name: vllm, key: key}}
          resources:
            requests: {cpu: 2, memory: 16Gi}
            limits: {nvidia.com/gpu: 1, memory: 16Gi}
          readinessProbe:
            httpGet: {path: /health, port: 8000}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: vllm, namespace: models}
spec:
  selector: {app: vllm}
  ports: [{port: 8000}]
---
apiVersion: v1
kind: Namespace
metadata: {name: support, labels: {tenant: support}}
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentQueue
metadata: {name: support}
spec:
  namespaceSelector:
    matchLabels: {tenant: support}
  quotas: [{resource: runs, nominalQuota: 16}]  # as many as the server answers well at once
  budget: {period: Day, maxTokens: 20000000}
  models:
    - name: qwen3
      baseURL: http://vllm.models:8000/v1
      apiKeySecretRef: {name: vllm, key: key}
---
apiVersion: agentrun.dev/v1alpha1
kind: AgentRun
metadata: {name: shared-model, namespace: support}
spec:
  task: What is 17% of 2,340?
  model: {name: qwen3}
  tools: [{name: calculate, effect: ReadOnly, python: {name: calculator}}]

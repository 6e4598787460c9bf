apiVersion: v2
name: agentrun
description: A Kubernetes operator that runs many tenants' LLM agents and guarantees that they stop.
type: application
version: 0.1.0
appVersion: "0.1.0"
# ValidatingAdmissionPolicy, which makes an approval's `by` true, is generally available from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [llm, agents, operator, gpu, quota]

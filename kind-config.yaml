# The development cluster. It is thrown away after use, so it trades durability for speed on a small, busy machine.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: agentrun
nodes:
- role: control-plane
- role: worker
  labels:
    # `make up` advertises this many nvidia.com/gpu. The scheduler and the kubelet count them as real.
    agentrun.dev/fake-gpus: "8"
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  etcd:
    local:
      extraArgs: {unsafe-no-fsync: "true"}
  # With one replica, an election can only lose: a starved process misses its renewal and exits.
  scheduler:
    extraArgs: {leader-elect: "false", kube-api-qps: "200", kube-api-burst: "400"}
  controllerManager:
    extraArgs: {leader-elect: "false", kube-api-qps: "200", kube-api-burst: "400"}
- |
  kind: KubeletConfiguration
  kubeAPIQPS: 200
  kubeAPIBurst: 400

apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: standard
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
# kind applies this file, so it can also replace kubeadm's Corefile, which is too new for CoreDNS 1.8.
# Nothing is forwarded: there is no outside, and such a name fails at once.
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
      health
      ready
      reload
      kubernetes cluster.local in-addr.arpa ip6.arpa
    }

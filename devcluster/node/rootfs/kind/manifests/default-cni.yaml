# What node-network and node-volumes need. kind creates this file's objects in place of a network plugin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: node-init}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: node-init}
roleRef: {kind: ClusterRole, name: node-init}
subjects: [{kind: Group, name: "system:nodes"}]

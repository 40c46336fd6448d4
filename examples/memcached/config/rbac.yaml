# For the service account of Anarchy's overlays, with WATCH_NAMESPACE set to its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: memcached-operator
rules:
  - apiGroups: [cache.example.com]
    resources: [memcacheds, memcacheds/status]
    verbs: [get, list, watch, update]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [memcached-directory]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: memcached-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: memcached-operator}
subjects:
  - {kind: ServiceAccount, name: anarchy}

# Plays in the default pool run as this account. Bind further Roles to it for what your governors do.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: anarchy-runner-default
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: anarchy-runner
rules:
  - apiGroups: [anarchy.gpte.redhat.com]
    resources: [anarchygovernors, anarchysubjects]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: anarchy-runner-default
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: anarchy-runner
subjects:
  - kind: ServiceAccount
    name: anarchy-runner-default

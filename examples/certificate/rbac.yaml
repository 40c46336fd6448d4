# What the certificate governor's plays need. It lets every play in the namespace read its Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: anarchy-example-certificate
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: anarchy-example-certificate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: anarchy-example-certificate
subjects:
  # Plays run as the first in all-in-one mode, and as the second when scaled out.
  - kind: ServiceAccount
    name: anarchy
  - kind: ServiceAccount
    name: anarchy-runner-default

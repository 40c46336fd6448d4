# These go into the one Role, so that applying the all-in-one overlay takes them away again.
- op: add
  path: /rules/-
  value:
    apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, update, patch, delete]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [pods]
    verbs: [patch]
- op: add
  path: /rules/-
  value:
    apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create, patch]

apiVersion: v1
kind: ServiceAccount
metadata:
  name: anarchy
---
# In all-in-one mode plays have these permissions too, so nothing here creates a workload.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: anarchy
rules:
  - apiGroups: [anarchy.gpte.redhat.com]
    resources: [anarchyactions, anarchygovernors, anarchyrunners, anarchyruns, anarchysubjects]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [anarchy.gpte.redhat.com]
    resources:
      - anarchyactions/status
      - anarchygovernors/status
      - anarchyrunners/status
      - anarchyruns/status
      - anarchysubjects/status
    verbs: [update, patch]
  # OpenShift asks for this before an owner reference may block its owner's deletion.
  - apiGroups: [anarchy.gpte.redhat.com]
    resources:
      - anarchyactions/finalizers
      - anarchygovernors/finalizers
      - anarchyrunners/finalizers
      - anarchyruns/finalizers
      - anarchysubjects/finalizers
    verbs: [update]
  # Var secrets, and the runners' tokens.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # To authenticate runner pods, to notice when one is gone, and to remove those of Anarchy v0.25.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  # Jobs that plays start and actions wait for.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, patch, delete]
  # To remove the runner Deployments that scaled-out mode left behind.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, delete]
  # To find the callback URL, and to restrict the Route that Anarchy v0.25 made.
  - apiGroups: [route.openshift.io]
    resources: [routes]
    resourceNames: [anarchy]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [anarchy]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: anarchy
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: anarchy
subjects:
  - kind: ServiceAccount
    name: anarchy

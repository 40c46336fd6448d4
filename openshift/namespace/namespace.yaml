apiVersion: v1
kind: Namespace
metadata:
  name: anarchy
  labels:
    # Not enforced, because OpenShift's build pods in the same namespace are not restricted.
    pod-security.kubernetes.io/warn: restricted
    pod-security.kubernetes.io/audit: restricted

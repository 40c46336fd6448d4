apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: anarchy
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: anarchy
      app.kubernetes.io/component: operator

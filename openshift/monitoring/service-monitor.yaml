apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: anarchy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: anarchy
  endpoints:
    - port: api
      path: /metrics
      interval: 30s

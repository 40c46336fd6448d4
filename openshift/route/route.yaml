apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: anarchy
  labels:
    app.kubernetes.io/name: anarchy
spec:
  # The runner protocol, the metrics and the dashboard stay inside the cluster.
  path: /action
  to:
    kind: Service
    name: anarchy
  port:
    targetPort: api
  tls:
    termination: edge
    insecureEdgeTerminationPolicy: None

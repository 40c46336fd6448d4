apiVersion: apps/v1
kind: Deployment
metadata:
  name: anarchy
spec:
  replicas: 2
  template:
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: anarchy
                    app.kubernetes.io/component: operator
      containers:
        - name: anarchy
          env:
            - name: ANARCHY_RUNNING_ALL_IN_ONE
              value: "false"
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}

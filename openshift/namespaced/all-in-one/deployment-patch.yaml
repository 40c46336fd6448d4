apiVersion: apps/v1
kind: Deployment
metadata:
  name: anarchy
spec:
  template:
    spec:
      containers:
        - name: anarchy
          env:
            # A lost Lease would end the pod's plays, so it outlasts a minute without the API server.
            - name: LEASE_DURATION
              value: 90s
            - name: LEASE_RENEW_DEADLINE
              value: 80s

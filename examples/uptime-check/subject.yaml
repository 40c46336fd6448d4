apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchySubject
metadata:
  name: operator-health
spec:
  governor: uptime-check
  vars:
    # The operator itself, in all-in-one mode and under `anarchy dev`.
    url: http://127.0.0.1:5000/healthz
    interval: 30s
  # For a URL that needs a bearer token, name a Secret with the key `token`:
  # varSecrets:
  #   - name: my-token

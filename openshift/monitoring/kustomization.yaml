# An add-on for either mode. It needs the CRDs of Prometheus Operator, which OpenShift has.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-monitor.yaml
  - alerts.yaml
labels:
  - pairs:
      app.kubernetes.io/name: anarchy
configMapGenerator:
  - name: anarchy-grafana-dashboard
    files:
      - anarchy.json=grafana-dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        # What Grafana's sidecar looks for.
        grafana_dashboard: "1"

{{- if .Values.deploy }}
{{- $name := include "anarchy.name" . }}
{{- if and .Values.metrics.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "anarchy.metadata" (list . $name) }}
spec:
  selector:
    matchLabels:
      {{- include "anarchy.selector" . | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      interval: 30s
{{- end }}
{{- if .Values.metrics.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "anarchy.metadata" (list . $name) }}
spec:
  {{- (.Files.Get "files/alerts.yaml" | replace "job=\"anarchy\"" (printf "job=%q" $name) | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "anarchy.metadata" (list . (print $name "-grafana-dashboard")) }}
    grafana_dashboard: "1"
data:
  anarchy.json: {{ .Files.Get "files/grafana-dashboard.json" | toJson }}
{{- end }}
{{- end }}

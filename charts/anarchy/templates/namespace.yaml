{{- if and .Values.deploy .Values.namespace.create }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ include "anarchy.namespace" . | quote }}
  labels:
    {{- include "anarchy.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}

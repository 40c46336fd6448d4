{{- define "anarchy.name" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "anarchy.namespace" -}}
{{- .Values.namespace.name | default .Release.Namespace -}}
{{- end -}}

{{- define "anarchy.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "anarchy.name" .) "default") -}}
{{- end -}}

{{/* A Deployment's selector cannot change, so these are the labels that v0.25's chart selects by. */}}
{{- define "anarchy.selector" -}}
app.kubernetes.io/name: {{ include "anarchy.name" . | quote }}
{{- with kindIs "invalid" .Values.instance | ternary .Release.Name .Values.instance }}
app.kubernetes.io/instance: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "anarchy.operatorSelector" -}}
{{ include "anarchy.selector" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{/* By part-of, `anarchy doctor` tells this chart's objects from those of v0.25's. */}}
{{- define "anarchy.labels" -}}
{{ include "anarchy.selector" . }}
app.kubernetes.io/part-of: anarchy
app.kubernetes.io/managed-by: {{ .Release.Service }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{/* Takes a list: the root, and the name of an object in the operator's namespace. */}}
{{- define "anarchy.metadata" -}}
metadata:
  name: {{ last . | quote }}
  namespace: {{ include "anarchy.namespace" (first .) | quote }}
  labels:
    {{- include "anarchy.labels" (first .) | nindent 4 }}
{{- end -}}

{{/* The repository of v0.25's own images holds none of this operator, so it counts as unset. */}}
{{- define "anarchy.image" -}}
{{- $repository := .Values.image.repository | default "" -}}
{{- if regexMatch "^$|^quay\\.io/(rhpds|redhat-gpte)/anarchy([:@]|$)" $repository -}}
anarchy:latest
{{- else if contains ":" (base $repository) -}}
{{ $repository }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default (print "v" .Chart.AppVersion) }}
{{- end -}}
{{- end -}}

{{/* As in v0.25's chart, a key under `namespace` beats the one at the top. */}}
{{- define "anarchy.givenSettings" -}}
{{- .Values.namespace.envVars | default .Values.envVars | default dict | toJson -}}
{{- end -}}

{{- define "anarchy.replicas" -}}
{{- /* This operator is its own API, so v0.25's apiReplicaCount counts too, unless the operator is turned off. */ -}}
{{- $operators := .Values.namespace.replicaCount | default .Values.replicaCount | int -}}
{{- $apis := .Values.namespace.apiReplicaCount | default .Values.apiReplicaCount | int -}}
{{- eq $operators 0 | ternary 0 (max $operators $apis) -}}
{{- end -}}

{{- define "anarchy.mode" -}}
{{- $variable := get (include "anarchy.givenSettings" . | fromJson) "ANARCHY_RUNNING_ALL_IN_ONE" | toString | lower -}}
{{- $mode := .Values.mode | default (has $variable (list "true" "yes" "on" "1") | ternary "all-in-one" "scaled-out") -}}
{{- if not (has $mode (list "all-in-one" "scaled-out")) -}}
{{- fail (printf "mode is %q, but must be scaled-out or all-in-one" (toString $mode)) -}}
{{- end -}}
{{- $mode -}}
{{- end -}}

{{- define "anarchy.domain" -}}
{{- get (include "anarchy.givenSettings" . | fromJson) "ANARCHY_DOMAIN" | default "anarchy.gpte.redhat.com" -}}
{{- end -}}

{{/* The host of the Ingress, if there is one. */}}
{{- define "anarchy.ingressHost" -}}
{{- if .Values.ingress.enabled -}}
{{- (.Values.ingress.hosts | default list | first | default dict).host | required "ingress.enabled needs a host, as in ingress.hosts[0].host" -}}
{{- end -}}
{{- end -}}

{{/* Takes a mapping, and gives a container's variables. Helm reads every number as a float. */}}
{{- define "anarchy.variables" -}}
{{- range $name, $value := . }}
- name: {{ quote $name }}
  value: {{ kindIs "float64" $value | ternary (toJson $value) $value | quote | default "\"\"" }}
{{- end }}
- name: POD_NAME
  valueFrom:
    fieldRef:
      fieldPath: metadata.name
- name: POD_IP
  valueFrom:
    fieldRef:
      fieldPath: status.podIP
{{- end -}}

{{/* Takes a list: the root, and the values whose nodeSelector, tolerations and affinity beat those at the top. */}}
{{- define "anarchy.placement" -}}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "imagePullSecrets" }}
{{- with get (last $) $key | default (get (first $).Values $key) }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "anarchy.podSecurity" -}}
runAsNonRoot: true
seccompProfile:
  type: RuntimeDefault
{{- end -}}

{{- define "anarchy.container" -}}
image: {{ include "anarchy.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- /* An S2I image's own command is in /tmp, which the scratch volume hides. */}}
command: [/opt/app-root/bin/run-anarchy]
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* Takes the name of a port. */}}
{{- define "anarchy.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end -}}

{{/* Takes a list: the root, a file that `make chart` copied from openshift/, and the name of a role in it. */}}
{{- define "anarchy.rulesIn" -}}
{{- range $document := (first .).Files.Get (index . 1) | splitList "\n---\n" }}
{{- $role := fromYaml $document }}
{{- if and $role.rules (eq $role.metadata.name (last $)) }}
{{- include "anarchy.rules" (list (first $) $role.rules) }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "anarchy.scaledOutRules" -}}
{{- range .Files.Get "files/scaled-out-rules.yaml" | fromYamlArray }}
{{- include "anarchy.rules" (list $ (list .value)) }}
{{- end }}
{{- end -}}

{{/* Takes a list: the root, and rules that are written for the default name and domain. */}}
{{- define "anarchy.rules" -}}
{{- range last . }}
- {{ toJson . | replace "\"anarchy\"" (include "anarchy.name" (first $) | quote) | replace "anarchy.gpte.redhat.com" (include "anarchy.domain" (first $)) }}
{{- end }}
{{- end -}}

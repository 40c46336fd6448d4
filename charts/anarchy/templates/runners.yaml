{{- if .Values.deploy }}
{{- $name := include "anarchy.name" . }}
{{- $accounts := list (include "anarchy.serviceAccount" .) }}
{{- range $pool, $given := .Values.namespace.runners | default .Values.runners }}
{{- if not (regexMatch "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$" $pool) }}
{{- fail (printf "runners: %q is no name for a pool, which has only lower-case letters, digits, - and ." $pool) }}
{{- end }}
{{- $given = $given | default dict }}
{{- $template := $given.podTemplate | default dict | deepCopy }}
{{- $pod := $template.spec | default dict }}
{{- $account := $pod.serviceAccountName | default $given.serviceAccountName | default (printf "%s-runner-%s" $name $pool) }}
{{- $containers := $pod.containers | default (list dict) }}
{{- $_ := merge (first $containers) (dict "name" "runner") ($given.resources | empty | ternary dict (dict "resources" $given.resources)) }}
{{- $_ := set $template "spec" (merge $pod (dict "containers" $containers "serviceAccountName" $account)) }}
---
apiVersion: {{ include "anarchy.domain" $ }}/v1
kind: AnarchyRunner
{{ include "anarchy.metadata" (list $ $pool) }}
spec:
  {{- range $field := list "minReplicas" "maxReplicas" "concurrency" "runLimit" "consecutiveFailureLimit" "scaleUpThreshold" "scaleUpDelay" "scaleDownDelay" "scalingCheckInterval" }}
  {{- $value := index $given $field }}
  {{- /* As in v0.25's chart, 0 leaves a field unset. Only a pool that may sleep is new. */}}
  {{- if or $value (and (eq $field "minReplicas") (not (kindIs "invalid" $value))) }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  podTemplate:
    {{- toYaml $template | nindent 4 }}
{{- if not (has $account $accounts) }}
{{- $accounts = append $accounts $account }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "anarchy.metadata" (list $ $account) }}
{{- end }}
{{- if and (eq $pool "default") (eq (include "anarchy.mode" $) "scaled-out") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "anarchy.metadata" (list $ (print $name "-runner")) }}
rules:
  {{- include "anarchy.rulesIn" (list $ "files/runner-rbac.yaml" "anarchy-runner") | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "anarchy.metadata" (list $ (print $name "-runner-default")) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ print $name "-runner" | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $account }}
{{- end }}
{{- end }}
{{- end }}

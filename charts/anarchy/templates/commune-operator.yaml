{{- if .Values.communeOperator.deploy }}
{{- $given := .Values.communeOperator }}
{{- $namespace := $given.namespace.name }}
{{- if $given.namespace.create }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: anarchy-commune-operator
  namespace: {{ quote $namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: anarchy-commune-operator
rules:
  - apiGroups: [anarchy.gpte.redhat.com]
    resources: [anarchycommunes, anarchycommunes/status, anarchycommunes/finalizers]
    verbs: [get, list, watch, update, patch]
  {{- $kept := dict "" (list "services" "serviceaccounts") "rbac.authorization.k8s.io" (list "roles" "rolebindings") "policy" (list "poddisruptionbudgets") "networking.k8s.io" (list "networkpolicies") "route.openshift.io" (list "routes") "monitoring.coreos.com" (list "servicemonitors" "prometheusrules") }}
  {{- range $group, $resources := $kept }}
  - apiGroups: [{{ quote $group }}]
    resources: {{ toJson $resources }}
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
  # To take over from v0.25: its chart's leftovers, and the object through which its controller is paused.
  - apiGroups: [secretgenerator.mittwald.de]
    resources: [stringsecrets]
    verbs: [list, delete]
  - apiGroups: [kopf.dev]
    resources: [clusterkopfpeerings]
    resourceNames: [anarchy-commune-operator]
    verbs: [get, patch]
  # Nobody can grant a permission that they lack, so it has all of an operator's.
  {{- include "anarchy.rulesIn" (list . "files/rbac.yaml" "anarchy") | indent 2 }}
  {{- include "anarchy.scaledOutRules" . | indent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: anarchy-commune-operator
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: anarchy-commune-operator
subjects:
  - kind: ServiceAccount
    name: anarchy-commune-operator
    namespace: {{ quote $namespace }}
---
{{- $shared := $given.values | default dict | deepCopy }}
{{- range $key := list "nameOverride" "serviceAccount" "ingress" "persistence" "deploy" "clusterroles" "communeOperator" }}
{{- if hasKey $shared $key }}
{{- fail (printf "communeOperator.values cannot set %s" $key) }}
{{- end }}
{{- end }}
{{- if ($shared.metrics).dashboard }}
{{- fail "communeOperator.values cannot set metrics.dashboard" }}
{{- end }}
{{- if ($shared.history).onVolume }}
{{- fail "communeOperator.values cannot set history.onVolume, since a commune has no volume" }}
{{- end }}
{{- $_ := set $shared "image" (dict "repository" (include "anarchy.image" .) "pullPolicy" .Values.image.pullPolicy) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: anarchy-commune-operator
  namespace: {{ quote $namespace }}
  labels:
    {{- include "anarchy.labels" . | nindent 4 }}
spec:
  replicas: 1
  # As in v0.25's chart, so that neither an upgrade nor a rollback runs two controllers.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "anarchy.selector" . | nindent 6 }}
      app.kubernetes.io/component: commune-operator
  template:
    metadata:
      labels:
        {{- include "anarchy.selector" . | nindent 8 }}
        app.kubernetes.io/component: commune-operator
    spec:
      serviceAccountName: anarchy-commune-operator
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        {{- include "anarchy.podSecurity" . | nindent 8 }}
      {{- include "anarchy.placement" (list . $given) | indent 6 }}
      containers:
        - name: anarchy
          {{- include "anarchy.container" . | nindent 10 }}
          args: [ansible-operator, run, --watches-file=communes/watches.yaml, --leader-elect,
                 --leader-election-id=anarchy-commune-operator]
          env:
            {{- /* Kubernetes would expand $(NAME) in the values. */}}
            {{- include "anarchy.variables" (dict "WATCHES_ANSIBLE" "own" "WATCHES_VERBOSITY" 0 "COMMUNE_VALUES" (toJson $shared | replace "$" "$$")) | indent 12 }}
          ports:
            - name: probes
              containerPort: 6789
            - name: metrics
              containerPort: 8443
          {{- include "anarchy.probes" "probes" | nindent 10 }}
          resources:
            {{- /* v0.25's default limit, which --reuse-values brings along, is too small for Ansible. */}}
            {{- if and $given.resources (ne (dig "limits" "memory" "" $given.resources | toString) "256Mi") }}
            {{- toYaml $given.resources | nindent 12 }}
            {{- else }}
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "2", memory: 1Gi}
            {{- end }}
          volumeMounts:
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: scratch
          emptyDir: {}
{{- end }}

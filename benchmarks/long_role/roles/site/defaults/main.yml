site_name: "{{ ansible_operator_meta.name }}"
site_namespace: "{{ ansible_operator_meta.namespace }}"
domain: example.com
benchmark_edit: none
hide_secrets: true
components: {}
features: {}

default_features:
  autoscaling: false
  backup: false
  ldap: false
  migration: false
  network_policy: false
  tls: false
  tracing: false

common_labels:
  app.kubernetes.io/name: "{{ site_name }}"
  app.kubernetes.io/part-of: "{{ site_name }}"
  app.kubernetes.io/managed-by: site-operator
  app.kubernetes.io/version: "{{ lookup('env', 'SITE_VERSION') or 'latest' }}"

default_component:
  enabled: true
  replicas: 1
  image: {registry: registry.example.com, tag: "4.2", pull_policy: IfNotPresent, pull_secrets: []}
  port: 8080
  env: {LOG_FORMAT: json, SITE_DOMAIN: "{{ domain }}"}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {cpu: 500m, memory: 512Mi}
  probes:
    liveness: {path: /healthz, delay: 10, period: 20, failures: 3}
    readiness: {path: /readyz, delay: 2, period: 5, failures: 6}
  security:
    runAsNonRoot: true
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  scheduling: {node_selector: {}, tolerations: [], priority_class: ""}
  settings:
    server: {threads: 8, timeout: 30, keep_alive: 5, max_body: 10m, compression: [gzip, br]}
    cache: {host: "{{ site_name }}-cache", port: 6379, pool: {size: 10, overflow: 5, timeout: 3}}
    database: {host: "{{ site_name }}-database", port: 5432, pool: {size: 5, overflow: 10, recycle: 3600}}
    logging: {level: info, fields: [time, level, message, request], sampling: {first: 100, then: 10}}

default_components:
  web: {port: 8080, settings: {server: {threads: 16}}}
  api: {port: 8081, env: {PAGE_SIZE: "50"}}
  worker: {port: 8082, settings: {queues: [mail, images, reports]}}
  scheduler: {port: 8083, settings: {jobs: {cleanup: "0 3 * * *", digest: "0 7 * * 1"}}}
  search: {enabled: false, port: 9200}

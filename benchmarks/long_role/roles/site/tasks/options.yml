- name: Scale down for a migration
  kubernetes.core.k8s_scale:
    api_version: apps/v1
    kind: Deployment
    name: "{{ full_name }}"
    namespace: "{{ site_namespace }}"
    replicas: 0
  when:
    - site_features.migration | bool
    - upgrading | bool

- name: Tell of the upgrade
  debug:
    msg: Upgrading {{ component_name }} to {{ image }}
  when: upgrading | bool

- when: site_features.tls | bool
  block:
    - name: Read the certificate
      kubernetes.core.k8s_info: {kind: Secret, name: "{{ full_name }}-tls", namespace: "{{ site_namespace }}"}
      register: certificate
      no_log: "{{ hide_secrets }}"
    - name: Require the certificate
      assert:
        that: certificate.resources | length == 1
    - name: Serve TLS
      set_fact:
        component: "{{ component | combine({'port': 8443}) }}"

- when: site_features.ldap | bool
  block:
    - name: Require a directory
      fail: {msg: Set ldap_url}
      when: ldap_url is not defined
    - name: Use the directory
      set_fact:
        component: "{{ component | combine({'env': {'LDAP_URL': ldap_url}}, recursive=true) }}"

- name: Send traces
  set_fact:
    component: "{{ component | combine({'env': {'TRACE_TO': 'collector.' ~ domain}}, recursive=true) }}"
  when: site_features.tracing | bool

- name: Leave the replicas to an autoscaler
  set_fact:
    component: "{{ component | dict2items | rejectattr('key', 'eq', 'replicas') | items2dict }}"
  when: site_features.autoscaling | bool and existing.resources | length > 0

- name: Check each pull secret
  kubernetes.core.k8s_info: {kind: Secret, name: "{{ item }}", namespace: "{{ site_namespace }}"}
  loop: "{{ component.image.pull_secrets }}"

- name: Check the priority class
  kubernetes.core.k8s_info:
    api_version: scheduling.k8s.io/v1
    kind: PriorityClass
    name: "{{ component.scheduling.priority_class }}"
  when: component.scheduling.priority_class | length > 0

- name: Warn of each low limit
  debug:
    msg: "{{ item.key }} is limited to its request"
  loop: "{{ component.resources.limits | dict2items }}"
  when: item.value == component.resources.requests[item.key]

- name: Ask for backups
  set_fact:
    labels: "{{ labels | combine({'backup': 'daily'}) }}"
  when: site_features.backup | bool

- name: Ask for isolation
  set_fact:
    labels: "{{ labels | combine({'isolated': 'yes'}) }}"
  when: site_features.network_policy | bool

- name: Size the worker's pool
  set_fact:
    component: "{{ component | combine({'env': {'POOL': component.resources.limits.cpu | cores}}, recursive=true) }}"
  when: component_name == 'worker'

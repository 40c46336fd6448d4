- name: Merge the features with their defaults
  set_fact:
    site_features: "{{ default_features | combine(features) }}"
    site_components: {}
    deployed: []

- name: Merge each component with its defaults
  set_fact:
    site_components: >-
      {{ site_components | combine({item.key:
           default_component | combine(item.value, components[item.key] | default({}), recursive=true)}) }}
  loop: "{{ default_components | dict2items }}"
  loop_control: {label: "{{ item.key }}"}

- name: Check the spec
  assert:
    that:
      - domain is match('^[a-z0-9.-]+$')
      - components.keys() | difference(default_components) | length == 0

- name: Read the site
  kubernetes.core.k8s_info:
    api_version: bench.example.com/v1
    kind: Site
    name: "{{ site_name }}"
    namespace: "{{ site_namespace }}"
  register: this_site

- import_tasks: secrets.yml

- name: Deploy each component
  include_tasks: component.yml
  loop: "{{ site_components | dict2items | selectattr('value.enabled') | map(attribute='key') | list }}"
  loop_control: {loop_var: component_name}

- name: Report the address
  operator_sdk.util.k8s_status:
    api_version: bench.example.com/v1
    kind: Site
    name: "{{ site_name }}"
    namespace: "{{ site_namespace }}"
    status:
      url: "{{ 'https' if site_features.tls else 'http' }}://{{ domain }}"
      deployed: "{{ deployed }}"

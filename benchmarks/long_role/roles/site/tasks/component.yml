- name: Choose {{ component_name }}
  set_fact:
    component: "{{ site_components[component_name] }}"
    full_name: "{{ site_name }}-{{ component_name }}"
    labels: "{{ common_labels | combine({'app.kubernetes.io/component': component_name}) }}"

- name: Choose the image
  set_fact:
    image: "{{ component.image.registry }}/{{ component_name }}:{{ component.image.tag }}"

- name: Take the image from the environment
  set_fact:
    image: "{{ lookup('env', 'RELATED_IMAGE_' ~ component_name | upper) }}"
  when: lookup('env', 'RELATED_IMAGE_' ~ component_name | upper) | length > 0

- name: Refuse a negative number of replicas
  fail:
    msg: "{{ component_name }} cannot have {{ component.replicas }} replicas"
  when: component.replicas | int < 0

- name: Read the deployment
  kubernetes.core.k8s_info:
    api_version: apps/v1
    kind: Deployment
    name: "{{ full_name }}"
    namespace: "{{ site_namespace }}"
  register: existing

- name: Note whether this is an upgrade
  set_fact:
    upgrading: >-
      {{ existing.resources | map(attribute='spec.template.spec.containers.0.image')
         | reject('equalto', image) | list | length > 0 }}

- name: Apply the optional parts
  include_tasks: options.yml

- name: Render the settings
  set_fact:
    settings_map: "{{ lookup('template', 'settings.yaml.j2') | from_yaml }}"

- name: Apply the settings
  kubernetes.core.k8s:
    apply: true
    definition: "{{ settings_map }}"

- name: Apply the service and the deployment
  kubernetes.core.k8s:
    apply: true
    definition: "{{ lookup('template', item ~ '.yaml.j2') }}"
  loop: [service, deployment]

- name: Note what is deployed
  set_fact:
    deployed: "{{ deployed + [component_name] }}"

- name: Report the component
  operator_sdk.util.k8s_status:
    api_version: bench.example.com/v1
    kind: Site
    name: "{{ site_name }}"
    namespace: "{{ site_namespace }}"
    status: "{{ {component_name: {'image': image, 'replicas': component.replicas}} }}"

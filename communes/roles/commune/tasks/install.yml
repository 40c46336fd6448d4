- name: Render the chart
  ansible.builtin.command:
    argv: [helm, template, anarchy, "{{ chart }}", --values=-, --api-versions, "{{ api_versions.stdout_lines | join(',') }}"]
    stdin: "{{ chart_values | to_json }}"
  register: rendered
  changed_when: false

# Under v0.25's name, so that an apply removes the fields which only the other controller sets.
- name: Apply it
  ansible.builtin.command:
    argv: [kubectl, apply, --server-side, --force-conflicts, --field-manager=anarchy-commune-operator,
           --validate=false, --namespace, "{{ commune_namespace }}", --filename=-, --output=json]
    stdin: "{{ {'apiVersion': 'v1', 'kind': 'List', 'items': manifests} | to_json }}"
  vars:
    manifests: "{{ rendered.stdout | from_yaml_all | select | map('combine', ownership, recursive=true) }}"
  register: applying

- name: Parse the result
  ansible.builtin.set_fact:
    applied: "{{ (applying.stdout | from_json)['items'] }}"

- name: Delete what the chart no longer has
  ansible.builtin.command:
    argv: [kubectl, delete, --wait=false, --ignore-not-found, --filename=-]
    stdin: "{{ {'apiVersion': 'v1', 'kind': 'List', 'items': obsolete} | to_json }}"
  when: obsolete | length > 0

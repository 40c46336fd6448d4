- name: Judge the commune
  ansible.builtin.set_fact:
    reason: "{{ verdict }}"

- name: Write the status
  ansible.builtin.command:
    argv: [kubectl, patch, anarchycommunes.anarchy.gpte.redhat.com, "{{ commune.metadata.name }}",
           --namespace, "{{ commune_namespace }}", --subresource=status, --type=merge, --patch-file=/dev/stdin]
    stdin: "{{ {'status': new_status} | to_json }}"
  when: old_status | combine(new_status) != old_status

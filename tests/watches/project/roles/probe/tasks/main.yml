- name: Note the run
  operator_sdk.util.note:
    run: "{{ purpose | default('main') }}"
    kubeconfig: "{{ lookup('env', 'KUBECONFIG') }}"

- name: Do what the test asks for
  ansible.builtin.include_tasks: "{{ lookup('env', 'JOURNALS') }}/{{ ansible_operator_meta.name }}.yml"
  when: (lookup('env', 'JOURNALS') ~ '/' ~ ansible_operator_meta.name ~ '.yml') is file

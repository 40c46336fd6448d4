- name: Judge the commune
  ansible.builtin.set_fact:
    reason: "{{ verdict }}"


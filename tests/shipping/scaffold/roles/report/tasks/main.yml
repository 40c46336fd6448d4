- name: Use the folder for async results
  ansible.builtin.command: printenv HOME
  async: 30
  poll: 1
  register: home

- name: Report what this play was given
  kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ ansible_operator_meta.name }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
      data:
        ansible: "{{ ansible_version.major }}.{{ ansible_version.minor }}"
        fromAsync: "{{ home.stdout }}"
        fromDockerfile: "{{ lookup('env', 'OPERAND_VERSION') }}"
        fromPip: "{{ lookup('pipe', 'python3 -c \"import netaddr; print(netaddr.IPNetwork((167772161, 8)).network)\"') }}"
        user: "{{ ansible_facts.user_id }}"

# Both get the Memcached as their owner. So they go with it, and editing or deleting one starts a run.
- name: Keep the Deployment and the Service
  kubernetes.core.k8s:
    definition: "{{ lookup('ansible.builtin.template', 'workload.yaml.j2') }}"
  when: not leaving

# The directory belongs to no Memcached, so only the finalizer can take the entry out again.
- name: Keep the entry in the directory
  kubernetes.core.k8s:
    state: patched
    kind: ConfigMap
    name: memcached-directory
    namespace: "{{ ansible_operator_meta.namespace }}"
    definition:
      data: "{{ {ansible_operator_meta.name: none if leaving else address} }}"
  vars:
    address: "{{ ansible_operator_meta.name }}.{{ ansible_operator_meta.namespace }}.svc:11211"

# A Memcached is served, repaired, and taken out of the directory by its finalizer.
- hosts: localhost
  vars:
    sample: &sample
      src: "{{ playbook_dir }}/../config/sample.yaml"
      namespace: "{{ anarchy_namespace }}"
    server: &server {api_version: apps/v1, kind: Deployment, name: sessions}
    directory: &directory {kind: ConfigMap, name: memcached-directory}
  tasks:
    - name: Create the sample
      kubernetes.core.k8s: *sample
    - name: Its role is played
      anarchy_assert_played:
        kind: Memcached
        name: sessions
        tasks: [Keep the Deployment and the Service, Keep the entry in the directory]
    - name: Its pods are ready
      anarchy_wait: {<<: *server, matches: {status: {readyReplicas: 2}}}
      register: found
      failed_when: found is failed or found.object.spec.template.spec.containers[0].args != ['--memory-limit=128']
    - name: It is in the directory
      anarchy_wait: {<<: *directory, matches: {data: {sessions: "sessions.{{ anarchy_namespace }}.svc:11211"}}}

    - name: Scale its pods away
      kubernetes.core.k8s: {<<: *server, namespace: "{{ anarchy_namespace }}", definition: {spec: {replicas: 0}}}
    - name: That is undone
      anarchy_wait: {<<: *server, matches: {spec: {replicas: 2}}}

    - name: Delete it
      kubernetes.core.k8s: {<<: *sample, state: absent}
    - name: It leaves the directory
      anarchy_wait: {<<: *directory, matches: {data: {sessions: null}}}
    - name: Its Deployment goes with it
      anarchy_wait: {<<: *server, gone: true}

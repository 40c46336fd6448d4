# Each new commit makes room for itself: the oldest environment is stopped, and later removed.
- hosts: localhost
  vars:
    subject: &subject
      kind: AnarchySubject
      definition: {spec: {governor: preview-environments, vars: {desired_state: started}}}
  module_defaults:
    kubernetes.core.k8s: {api_version: anarchy.gpte.redhat.com/v1, namespace: "{{ anarchy_namespace }}"}
  tasks:
    - name: Leave room for two environments, of which one runs
      kubernetes.core.k8s:
        kind: AnarchyGovernor
        name: preview-environments
        definition: {spec: {capacity: {maxStarted: 1, maxSubjects: 2}}}
    - name: Push a commit
      kubernetes.core.k8s:
        src: "{{ playbook_dir }}/../subject.yaml"
    - name: It starts
      anarchy_wait: {name: &first pr-1042-9f3a01b, state: started, condition: Ready}
      register: first
    - name: It is served
      anarchy_wait:
        kind: Deployment
        name: &deployment "preview-{{ first.object.metadata.name }}-{{ first.object.metadata.uid[:8] }}"
        matches: {status: {readyReplicas: 1}}

    - name: Push a second
      kubernetes.core.k8s: {<<: *subject, name: second}
    - name: The first stops
      anarchy_wait: {name: *first, state: stopped}
    - name: It has no pods
      anarchy_wait: {kind: Deployment, name: *deployment, matches: {spec: {replicas: 0}}, timeout: 0}
    - name: The second starts
      anarchy_wait: {name: second, state: started}

    - name: Push a third
      kubernetes.core.k8s: {<<: *subject, name: third}
    - name: The first goes
      anarchy_wait: {name: *first, gone: true}
    - name: Its Deployment went before it
      anarchy_wait: {kind: Deployment, name: *deployment, gone: true, timeout: 0}
    - name: The third takes the place of the second
      anarchy_wait: {name: "{{ item.key }}", state: "{{ item.value }}"}
      loop: "{{ {'second': 'stopped', 'third': 'started'} | dict2items }}"

# The website follows changes that are made before its approval, and after it.
- hosts: localhost
  vars:
    # As long and as odd as a subject's name can be.
    site: &site
      name: 1.a-name-as-long-as-they-come.xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
    subject: &subject
      <<: *site
      api_version: anarchy.gpte.redhat.com/v1
      kind: AnarchySubject
      namespace: "{{ anarchy_namespace }}"
  tasks:
    - name: Create a site
      kubernetes.core.k8s: {<<: *subject, definition: {spec: {governor: website}}}
    - name: It asks for approval
      anarchy_wait: {<<: *site, state: awaiting-approval}
      register: created
    - name: Name its parts
      ansible.builtin.set_fact:
        parts: site-1-a-name-as-long-as-they-come-xxxxxxxxxxxxxxx-{{ created.object.metadata.uid[:8] }}

    - name: Meanwhile stop it, and give it a page that looks like a template
      kubernetes.core.k8s:
        <<: *subject
        definition: {spec: {vars: {desired_state: stopped, page: !unsafe "{{ 7*7 }}"}}}
    - name: Approve it
      anarchy_callback: {<<: *site, callback: approved, data: {by: dana}}
    - name: It stops
      anarchy_wait: {<<: *site, state: stopped, matches: {status: {approvedBy: dana}}}
    - name: It has no pods
      anarchy_wait: {kind: Deployment, name: "{{ parts }}", matches: {spec: {replicas: 0}}}
    - name: The page is as it was written
      anarchy_wait: {kind: ConfigMap, name: "{{ parts }}", matches: {data: {index.html: !unsafe "{{ 7*7 }}"}}}

    - name: Start it
      kubernetes.core.k8s: {<<: *subject, definition: {spec: {vars: {desired_state: started}}}}
    - name: It is served
      anarchy_wait: {kind: Deployment, name: "{{ parts }}", matches: {status: {readyReplicas: 1}}}
    - name: Each step was played in turn
      anarchy_assert_played: {<<: *site, handlers: [create, provision, approved, stop, start], never: [destroy]}

    - name: Delete it
      kubernetes.core.k8s: {<<: *subject, state: absent}
    - name: It goes
      anarchy_wait: {<<: *site, gone: true}
    - name: Its parts went first
      anarchy_wait: {kind: "{{ item }}", name: "{{ parts }}", gone: true, timeout: 0}
      loop: [Deployment, Service, ConfigMap]

# A URL that fails twice is down, and is up again as soon as it answers. The operator plays the site:
# it has no page /missing, and its /healthz answers.
- hosts: localhost
  vars:
    subject: &subject
      api_version: anarchy.gpte.redhat.com/v1
      kind: AnarchySubject
      name: site
      namespace: "{{ anarchy_namespace }}"
  tasks:
    - name: Check a URL that fails
      kubernetes.core.k8s:
        <<: *subject
        definition:
          spec:
            governor: uptime-check
            vars: {url: "{{ anarchy_url }}/missing", interval: 1h, failure_threshold: 2}
    - name: One failure is not yet down
      anarchy_wait: {name: site, state: failing}
    - name: Let an hour pass
      anarchy_due_now: {name: site, action: check}
    - name: The second is
      anarchy_wait: {name: site, state: down}
      register: found
      failed_when: found is failed or '404' not in found.object.status.answer

    - name: Give it a URL that answers
      kubernetes.core.k8s: {<<: *subject, definition: {spec: {vars: {url: "{{ anarchy_url }}/healthz"}}}}
    - name: It is up
      anarchy_wait: {name: site, state: up}

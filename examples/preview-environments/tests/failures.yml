# A failed initialisation is recorded, and a failed cleanup is tried again. simulated-node.yaml fails the Jobs.
- hosts: localhost
  vars:
    subject: &subject {kind: AnarchySubject, name: bad}
    failing: &failing {name: bad, allow_failures: true}
  module_defaults:
    kubernetes.core.k8s: {api_version: anarchy.gpte.redhat.com/v1, namespace: "{{ anarchy_namespace }}"}
  tasks:
    - name: Have a Job fail with its first pod
      kubernetes.core.k8s:
        kind: AnarchyGovernor
        name: preview-environments
        definition: {spec: {vars: {job: {backoffLimit: 0}}}}
    - name: Push a commit whose image is broken, and whose hash is all digits
      kubernetes.core.k8s:
        <<: *subject
        definition: {spec: {governor: preview-environments, vars: {image: "broken:1", commit: 1234567}}}
    - name: It fails, and says why
      anarchy_wait: {<<: *failing, state: failed, matches: {status: {failure: Job has reached the specified backoff limit}}}

    - name: Delete it
      kubernetes.core.k8s: {<<: *subject, state: absent}
    - name: The cleanup fails too, and the subject stays
      anarchy_assert_played: {<<: *failing, handlers: [delete, clean-up, job-failed]}
    - name: Mend the image
      kubernetes.core.k8s: {<<: *subject, definition: {spec: {vars: {image: "mended:1"}}}}
    - name: Let five minutes pass
      anarchy_due_now: {<<: *failing, action: clean-up}
    - name: It goes
      anarchy_wait: {<<: *failing, gone: true}
    - name: Its Jobs go with it
      ansible.builtin.command: kubectl get jobs --selector=preview=bad --output=name
      register: jobs
      changed_when: false
      until: jobs.rc == 0 and not jobs.stdout
      retries: 60
      delay: 1

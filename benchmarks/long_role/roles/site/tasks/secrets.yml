- name: Look for the site's secret
  kubernetes.core.k8s_info:
    kind: Secret
    name: "{{ site_name }}-keys"
    namespace: "{{ site_namespace }}"
  register: found_secret
  no_log: "{{ hide_secrets }}"

- when: found_secret.resources | length == 0
  block:
    - name: Make the secret
      kubernetes.core.k8s:
        definition:
          apiVersion: v1
          kind: Secret
          metadata: {name: "{{ site_name }}-keys", namespace: "{{ site_namespace }}"}
          stringData:
            key: "{{ lookup('password', '/dev/null chars=ascii_letters length=32') }}"
      no_log: "{{ hide_secrets }}"

- name: Note the secret's digest
  set_fact:
    secret_digest: >-
      {{ query('kubernetes.core.k8s', kind='Secret', namespace=site_namespace,
               resource_name=site_name ~ '-keys')[0].data | to_json | hash('sha1') }}
  no_log: "{{ hide_secrets }}"

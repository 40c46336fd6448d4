# A controller of v0.25 that still runs would put its own Deployments back. It is built on Kopf, which
# pauses while its peering object lists a peer of a higher priority.
- name: Read its peering
  ansible.builtin.command: kubectl get {{ peering }} --ignore-not-found --output=jsonpath={.status}
  register: peers
  changed_when: false
  # Kopf's namespaced CRD may be installed without the cluster-wide one.
  failed_when: peers.rc != 0 and "doesn't have a resource type" not in peers.stderr

- name: Outrank it for three reconcile periods
  ansible.builtin.command:
    argv: [kubectl, patch, "{{ peering }}", --type=merge, --patch, "{{ {'status': {'anarchy': peer}} | to_json }}"]
  vars:
    peer: {priority: 9999, lifetime: 900, lastseen: "{{ now(utc=true, fmt='%Y-%m-%dT%H:%M:%S+00:00') }}"}
    two_minutes_ago: "{{ '%Y-%m-%dT%H:%M:%S' | strftime(now().timestamp() - 120, utc=true) }}"
  when: >-
    peers.stdout | default('{}', true) | from_json | dict2items | rejectattr('key', 'eq', 'anarchy')
    | selectattr('value.lastseen', 'gt', two_minutes_ago) | length > 0

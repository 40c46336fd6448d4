- name: Keep the commune
  block:
    - name: Ask which APIs the cluster has
      ansible.builtin.command: kubectl api-versions
      register: api_versions
      changed_when: false

    - name: Read what the namespace holds
      ansible.builtin.command:
        argv: [kubectl, get, "{{ kept_resources | join(',') }}", --namespace, "{{ commune_namespace }}", --output=json]
      register: listing
      changed_when: false

    - name: Parse it
      ansible.builtin.set_fact:
        found: "{{ (listing.stdout | from_json)['items'] }}"

    - name: Pause a controller of v0.25
      ansible.builtin.include_tasks: pause_v025.yml
      when: "'kopf.dev/v1' in api_versions.stdout_lines"

    - name: Look for subjects that would be left without an operator
      ansible.builtin.command:
        argv: [kubectl, get, anarchysubjects.anarchy.gpte.redhat.com, --namespace, "{{ commune_namespace }}", --output=name]
      register: subject_listing
      changed_when: false
      when: is_deleted

    - name: Let a deleted commune go, and with it all that it owns
      ansible.builtin.meta: end_play
      when: is_deleted and (rival != '' or is_orphaning or may_abandon or subjects | length == 0)

    - name: Install the chart
      ansible.builtin.include_tasks: install.yml
      when: rival == ''

    - name: Report
      ansible.builtin.include_tasks: report.yml

    # This also keeps the finalizer on.
    - name: Look again soon
      requeue_after:
        time: 20s
      when: reason != 'Serving'

  rescue:
    - name: Keep the cause
      ansible.builtin.set_fact:
        failure: "{{ ansible_failed_result.stderr | default(ansible_failed_result.msg, true) }}"

    - name: Report the failure
      ansible.builtin.include_tasks: report.yml

    - name: Have the run tried again
      ansible.builtin.fail:
        msg: "{{ failure }}"

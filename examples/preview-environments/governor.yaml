# One environment for each commit, far more than can run at once: the oldest are stopped, then removed.
apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchyGovernor
metadata:
  name: preview-environments
spec:
  # Subjects come from a pipeline, and a branch's name is not to be trusted.
  markUnsafe: true

  capacity:
    maxStarted: 20
    maxSubjects: 25
    maxConcurrentRuns: 4

  vars:
    # Defaults, which a subject's vars replace.
    commit: "{{ anarchy_subject_name }}"
    database: shared
    desired_state: started
    image: registry.access.redhat.com/ubi9/httpd-24

    preview: "preview-{{ anarchy_subject_name | replace('.', '-') | truncate(45, true, '', 0) }}-{{ anarchy_subject.uid[:8] }}"
    container:
      name: app
      image: "{{ image }}"
      env:
        - {name: COMMIT, value: "{{ commit | string }}"}
        - {name: DATABASE, value: "{{ database | string }}"}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
    deployment:
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: "{{ preview }}"
        namespace: "{{ anarchy_namespace }}"
        labels: &labels
          preview: "{{ anarchy_subject_name }}"
      spec:
        replicas: "{{ replicas | default(0) }}"
        selector:
          matchLabels: *labels
        template:
          metadata:
            labels: *labels
          spec:
            automountServiceAccountToken: false
            containers: ["{{ container }}"]
    job:
      backoffLimit: 2
      activeDeadlineSeconds: 1800
      ttlSecondsAfterFinished: 3600
      template:
        spec:
          automountServiceAccountToken: false
          containers: ["{{ container | combine({'command': ['sh', '-c', script]}) }}"]

  subjectEventHandlers:
    create:
      tasks:
        - name: Schedule the initialisation
          anarchy_schedule_action:
            action: initialise

    # maxStarted stops an environment as a person would: by setting desired_state.
    update:
      vars:
        now: "{{ anarchy_subject.spec.vars.current_state | default('new') }}"
      tasks:
        - name: Stop or start the environment
          when: now in ['started', 'stopped'] and now != desired_state
          anarchy_schedule_action:
            action: "{{ 'stop' if desired_state == 'stopped' else 'start' }}"

    delete:
      tasks:
        - name: Schedule the cleanup
          anarchy_schedule_action:
            action: clean-up

  actions:
    initialise:
      description: Fill the environment's database, then deploy it.
      maxConcurrent: 2
      finishOnSuccessfulRun: false
      vars:
        script: echo "Loading the fixtures of $COMMIT into $DATABASE"
      tasks:
        - name: Start the initialisation
          anarchy_start_job:
            name: initialise
            labels: *labels
            spec: "{{ job }}"
      callbackHandlers:
        job-succeeded:
          vars:
            reached: "{{ 'stopped' if desired_state == 'stopped' else 'started' }}"
            replicas: "{{ (reached == 'started') | int }}"
          tasks:
            - &deploy
              name: Apply the Deployment
              kubernetes.core.k8s:
                definition: "{{ deployment }}"
            # Not skipped: the update handler then acts on a desired_state that changed in the meantime.
            - &record
              name: Record the state
              anarchy_subject_update:
                spec:
                  vars:
                    current_state: "{{ reached }}"
            - &finish
              name: Finish
              anarchy_finish_action:
                state: successful
        job-failed:
          tasks:
            - name: Record the failure
              anarchy_subject_update:
                skip_update_processing: true
                spec:
                  vars:
                    current_state: failed
                status:
                  failure: "{{ anarchy_action_callback_data.message }}"
            - name: Make way for the next
              anarchy_finish_action:
                state: failed

    stop:
      description: Remove the environment's pods and keep its data.
      vars: {replicas: 0, reached: stopped}
      tasks: [*deploy, *record]

    start:
      description: Bring a stopped environment back.
      vars: {replicas: 1, reached: started}
      tasks: [*deploy, *record]

    clean-up:
      description: Delete the Deployment and the data. The subject goes when this has finished.
      # One at a time, and none while someone runs `anarchy lock preview-data -- ./backup`.
      locks:
        - name: preview-data
      finishOnSuccessfulRun: false
      vars:
        script: echo "Dropping the data of $COMMIT from $DATABASE"
      tasks:
        - name: Delete the Deployment
          kubernetes.core.k8s:
            state: absent
            definition: "{{ deployment }}"
        - name: Start the cleanup
          anarchy_start_job:
            name: clean-up
            labels: *labels
            spec: "{{ job }}"
      callbackHandlers:
        job-succeeded:
          tasks: [*finish]
        # Finishing would let the subject go and leak its data.
        job-failed:
          tasks:
            - name: Try again with a new Job
              anarchy_continue_action:
                after: 5m

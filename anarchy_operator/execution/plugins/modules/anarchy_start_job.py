"""The page for `ansible-doc`. The action plugin of the same name does the work."""

DOCUMENTATION = """
module: anarchy_start_job
short_description: Start a Kubernetes Job as a step of the current action
description:
  - Creates a Job that the action owns, and does not wait for it. The Job drives the action's callback
    handlers C(job-started), C(job-succeeded) and C(job-failed).
  - Set C(finishOnSuccessfulRun) to false on the action, or it finishes before the Job does.
  - A play that is retried finds its Job again. Each further call, continuation or callback starts a new one.
  - Uses the play's own Kubernetes credentials, which need C(get) and C(create) on Jobs.
  - Fails outside an action and its callbacks. Changes nothing in check mode.
options:
  spec:
    description: The Job's spec. The pod's C(restartPolicy) defaults to V(Never).
    type: dict
    required: true
  name:
    description: How the Job's name begins. Defaults to the action's name. A suffix makes it unique.
    type: str
  labels:
    description: The Job's labels, which its callbacks get too.
    type: dict
  annotations:
    description: The Job's annotations.
    type: dict
"""

EXAMPLES = """
- name: Migrate the database
  anarchy_start_job:
    name: migrate
    spec:
      backoffLimit: 2
      template:
        spec:
          containers:
            - name: migrate
              image: registry.example.com/shop:1.4
              command: [./migrate]
"""

RETURN = """
job:
  description: The whole Job.
  returned: success, except in check mode
  type: dict
"""

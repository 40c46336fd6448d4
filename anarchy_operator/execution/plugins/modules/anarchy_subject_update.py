"""The page for `ansible-doc`. The action plugin of the same name does the work."""

DOCUMENTATION = """
module: anarchy_subject_update
short_description: Change the play's AnarchySubject
description:
  - Changes the subject at once, whether or not the play goes on to succeed.
  - Changes nothing in check mode.
options:
  metadata:
    description: Only C(labels) and C(annotations), and none under Anarchy's domain. Null removes one.
    type: dict
  spec:
    description: Only C(vars). Mappings are merged, lists are replaced, and null stays as null.
    type: dict
  status:
    description: A merge patch, so null removes a key. The operator's own keys are refused.
    type: dict
  skip_update_processing:
    description: Do not run the governor's update handler for this change.
    type: bool
    default: false
"""

EXAMPLES = """
- name: Record that the subject has started
  anarchy_subject_update:
    skip_update_processing: true
    spec:
      vars:
        current_state: started
"""

RETURN = """
subject:
  description: The whole AnarchySubject after the change.
  returned: success, except in check mode
  type: dict
"""

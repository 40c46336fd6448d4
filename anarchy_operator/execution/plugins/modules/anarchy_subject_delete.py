"""The page for `ansible-doc`. The action plugin of the same name does the work."""

DOCUMENTATION = """
module: anarchy_subject_delete
short_description: Delete the play's AnarchySubject
description:
  - Takes effect if the play succeeds. The play goes on to its end, and the last call counts.
  - Changes nothing in check mode.
options:
  remove_finalizers:
    description: Also remove Anarchy's finalizers, so that the subject goes without a delete handler.
    type: bool
    default: false
"""

EXAMPLES = """
- name: Let the subject go
  anarchy_subject_delete:
    remove_finalizers: true
"""

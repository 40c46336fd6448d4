"""The page for `ansible-doc`. The action plugin of the same name does the work."""

DOCUMENTATION = """
module: anarchy_schedule_action
short_description: Schedule or cancel actions of the play's AnarchySubject
description:
  - Creates an AnarchyAction at once. A play that is retried does not create a second one.
  - An action of the same type with equal vars, which is not yet due and has never started, is reused
    and only ever moved earlier.
  - Changes nothing in check mode.
options:
  action:
    description: The type, a key of the governor's C(actions). Required unless O(cancel) is given.
    type: str
  after:
    description: When it is due, as a timestamp, seconds or an interval like V(1d2h3m4s). By default, now.
    type: raw
  cancel:
    description: Types whose unfinished actions are canceled first.
    type: list
    elements: str
  vars:
    description: Variables for the action's plays.
    type: dict
"""

EXAMPLES = """
- name: Stop in eight hours
  anarchy_schedule_action:
    action: stop
    after: 8h
    cancel: [start]
"""

RETURN = """
action:
  description: The whole AnarchyAction, or null if actions were only canceled.
  returned: success, except in check mode
  type: dict
"""

"""The page for `ansible-doc`. The action plugin of the same name does the work."""

DOCUMENTATION = """
module: anarchy_continue_action
short_description: Run the current action again later
description:
  - Takes effect if the play succeeds. The play goes on to its end.
  - The last call counts, and it wins over C(anarchy_finish_action).
  - Fails outside an action and its callbacks. Changes nothing in check mode.
options:
  after:
    description: When to run again, as a timestamp, seconds or an interval like V(1d2h3m4s).
    type: raw
    required: true
  vars:
    description: Replace these keys of the action's vars.
    type: dict
"""

EXAMPLES = """
- name: Look again in a minute
  anarchy_continue_action:
    after: 1m
    vars:
      checks: "{{ checks | default(0) | int + 1 }}"
"""

RETURN = """
after:
  description: The time from which the action runs again.
  returned: success, except in check mode
  type: str
  sample: "2026-01-02T03:04:05Z"
"""

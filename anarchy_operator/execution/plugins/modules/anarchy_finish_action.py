"""The page for `ansible-doc`. The action plugin of the same name does the work."""

DOCUMENTATION = """
module: anarchy_finish_action
short_description: Finish the current action
description:
  - Takes effect if the play succeeds. The play goes on to its end, and the last call counts.
  - The run itself is successful, whatever the state.
  - Fails outside an action and its callbacks. Changes nothing in check mode.
options:
  state:
    description: The action's finish state, which can be any text.
    type: str
    default: successful
"""

EXAMPLES = """
- name: Give up without a retry
  anarchy_finish_action:
    state: failed
"""

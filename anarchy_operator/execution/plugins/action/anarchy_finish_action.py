"""`anarchy_finish_action`: ends the current action with a state."""

from typing import Any, ClassVar

from anarchy_operator.execution.plugins.base import AnarchyAction, Arguments
from anarchy_operator.execution.plugins.exchange import Exchange


class ActionModule(AnarchyAction):
    ARGUMENTS: ClassVar = {"state": {"type": "str"}}
    NEEDS_ACTION = True

    def perform(self, arguments: Arguments, exchange: Exchange) -> dict[str, Any]:
        exchange.add_directive("finishAction", {"state": arguments.get("state") or "successful"})
        return {}

"""`anarchy_continue_action`: has the current action played again later."""

from typing import Any, ClassVar

from anarchy_operator.execution.plugins.base import AnarchyAction, Arguments
from anarchy_operator.execution.plugins.exchange import Exchange


class ActionModule(AnarchyAction):
    ARGUMENTS: ClassVar = {"after": {"type": "raw", "required": True}, "vars": {"type": "dict"}}
    NEEDS_ACTION = True

    def check(self, arguments: Arguments) -> None:
        if "after" not in arguments:
            raise ValueError("after is required, and cannot be null")

    def perform(self, arguments: Arguments, exchange: Exchange) -> dict[str, Any]:
        exchange.add_directive("continueAction", arguments)
        return {"after": arguments["after"]}

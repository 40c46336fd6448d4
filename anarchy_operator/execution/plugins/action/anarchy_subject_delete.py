"""`anarchy_subject_delete`: deletes the subject, or releases it."""

from typing import Any, ClassVar

from anarchy_operator.execution.plugins.base import AnarchyAction, Arguments
from anarchy_operator.execution.plugins.exchange import Exchange


class ActionModule(AnarchyAction):
    ARGUMENTS: ClassVar = {"remove_finalizers": {"type": "bool"}}

    def perform(self, arguments: Arguments, exchange: Exchange) -> dict[str, Any]:
        exchange.add_directive(
            "deleteSubject", {"removeFinalizers": arguments.get("remove_finalizers", False)}
        )
        return {}

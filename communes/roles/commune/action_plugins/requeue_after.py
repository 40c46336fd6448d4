"""Asks for the next run, as `operator_sdk.util.requeue_after` does, without needing that collection."""

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        return {"changed": False, "period": self._task.args["time"]}

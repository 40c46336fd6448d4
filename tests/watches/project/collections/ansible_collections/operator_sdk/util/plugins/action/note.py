"""Only for tests: appends its arguments to the object's journal, and can wait for a file."""

import json
import os
import time
from pathlib import Path

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        journal = Path(os.environ["JOURNALS"], task_vars["ansible_operator_meta"]["name"])
        with journal.open("a") as file:
            file.write(json.dumps({"time": time.time(), **self._task.args}) + "\n")
        while journal.with_suffix(".hold").exists():
            time.sleep(0.02)
        return {}

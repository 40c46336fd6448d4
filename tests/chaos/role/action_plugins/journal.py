"""A task that writes to the journal for as long as it works, so that even a killed play leaves its span."""

import json
import os
import time
from pathlib import Path

from ansible.plugins.action import ActionBase

TICK = 0.1


class ActionModule(ActionBase):
    """`seconds` is how long to work on a first attempt. With `last`, the play is marked as done."""

    _requires_connection = False

    def run(self, tmp=None, task_vars=None):
        arguments, known = self._task.args, task_vars.get
        entry = {
            "id": known("anarchy_output_dir"),
            "subject": known("anarchy_subject_name"),
            "governor": known("anarchy_governor_name"),
            "handler": known("anarchy_event_name")
            or known("anarchy_action_callback_name")
            or known("anarchy_action_config_name"),
            "pod": known("anarchy_run_pod_name"),
            "action": known("anarchy_action", {}).get("uid"),
            "action_name": known("anarchy_action_name"),
            "action_type": known("anarchy_action_config_name"),
            "token": known("anarchy_action_callback_token"),
            "callback": known("anarchy_action_callback_data", {}).get("id"),
            "asked_by": known("asked_by"),
            "account": known("account"),
            "size": known("size"),
        }
        if handler := known("watch_handler"):
            entry |= {"id": os.environ["KUBECONFIG"], "subject": known("ansible_operator_meta")["name"]}
            entry |= {"governor": "watched", "handler": handler, "pod": os.environ["POD_NAME"]}
            is_retry = known("anarchy_trigger")["type"] not in ("create", "edit")
        else:
            is_retry = (known("anarchy_run").get("status") or {}).get("failures")
        seconds = float(arguments.get("seconds", 0))
        end = time.monotonic() + (min(seconds, 2 * TICK) if is_retry else seconds)
        with Path(known("journal_path")).open("ab", buffering=0) as journal:
            while True:
                now = time.monotonic()
                done = now >= end and bool(arguments.get("last"))
                journal.write(json.dumps(entry | {"at": now, "done": done}).encode() + b"\n")
                if now >= end:
                    return {"changed": False}
                time.sleep(min(TICK, end - now))

"""ansible-runner's event callback, with each result's task arguments added as data."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from ansible.plugins.loader import callback_loader

DOCUMENTATION = """
name: anarchy_events
type: stdout
short_description: Events for ansible-runner, with task arguments
description: Adds C(args) to the data of each event that has a result.
extends_documentation_fragment:
  - default_callback
  - result_format_callback
"""

_HIDDEN = "VALUE_SPECIFIED_IN_NO_LOG_PARAMETER"
_RunnerCallback: Any = callback_loader.get("awx_display", class_only=True)


class CallbackModule(_RunnerCallback):  # type: ignore[misc]
    CALLBACK_NAME = "anarchy_events"

    def capture_event_data(self, event: str, **data: Any) -> Any:
        task: Any = data.get("task")
        result = data.get("res") or {}
        has_result = "res" in data or event == "runner_on_skipped"
        if has_result and not (task.no_log or result.get("_ansible_no_log") or "censored" in result):
            data["args"] = _plain(task.args, _as_the_module_saw_them(result))
        for moment in ("start", "end"):
            if data.get(moment):
                # The default leaves out the fraction when it happens to be zero.
                data[moment] = data[moment].isoformat(timespec="microseconds")
        return super().capture_event_data(event, **data)


def _as_the_module_saw_them(result: Mapping[str, Any]) -> Any:
    """The arguments with those masked that the module declares secret. For a loop, of its last item."""
    items = result.get("results")
    for candidate in [result, *reversed(items if isinstance(items, list) else [])]:
        invocation = candidate.get("invocation") if isinstance(candidate, Mapping) else None
        if isinstance(invocation, Mapping):
            return invocation.get("module_args")
    return None


def _plain(value: Any, masked: Any = None) -> Any:
    if masked == _HIDDEN or type(value).__name__ in ("EncryptedString", "AnsibleVaultEncryptedUnicode"):
        return _HIDDEN
    if isinstance(value, Mapping):
        seen = masked if isinstance(masked, Mapping) else {}
        return {
            str(key): _plain(item, seen.get(key))
            for key, item in value.items()
            if not str(key).startswith("_ansible_")
        }
    if isinstance(value, list | tuple | set):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float | date):
        return value
    return str(value)

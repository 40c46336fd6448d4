"""Follows a reconcile's events: logs each task's result, and finds what the status needs."""

import logging

from anarchy_operator.execution.output import PlayOutput
from anarchy_operator.protocol import WatchPlay, WatchRecord
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.times import utc_now
from anarchy_operator.resources.view import as_mapping

log = logging.getLogger(__name__)

_OUTCOMES = {
    "runner_on_ok": "ok",
    "runner_on_failed": "failed",
    "runner_on_skipped": "skipped",
    "runner_on_unreachable": "unreachable",
}
_REQUEUE_ACTIONS = ("requeue_after", "operator_sdk.util.requeue_after")
_DEBUG_ACTIONS = ("debug", "ansible.builtin.debug", "ansible.legacy.debug")
_TOTALS = ("ok", "changed", "skipped", "failures")
_LONGEST_LOG_ENTRY = 8192


class ReconcileRecord:
    def __init__(self, run: str, play: WatchPlay, output: PlayOutput) -> None:
        self._run = run
        self._log_events = play["logEvents"]
        self._output = output
        self._stats: Json = {}
        self._requeue_after: str | None = None
        # The id of each task that failed, and its message.
        self._failures: list[tuple[str, str]] = []

    def add_event(self, event: Json) -> None:
        kind, data = event.get("event", ""), event.get("event_data") or {}
        result = as_mapping(data.get("res"))
        self._output.masker.learn([result, data.get("args")])
        if text := event.get("stdout"):
            self._output.write_line(text)
        self._log(kind, data, text or "")
        if kind == "playbook_on_stats":
            self._stats = data
        elif kind in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            message = result["msg"] if isinstance(result.get("msg"), str) else "unknown playbook failure"
            self._failures.append((str(data.get("task_uuid")), message))
        elif data.get("task_action") in _REQUEUE_ACTIONS and "period" in result:
            self._requeue_after = self._requeue_after or str(result["period"])

    def failure(self, rescued: set[str]) -> str:
        return "\n".join(message for task, message in self._failures if task not in rescued)

    def summary(self) -> WatchRecord:
        totals: Json = {name: (self._stats.get(name) or {}).get("localhost", 0) for name in _TOTALS}
        totals["completion"] = utc_now().isoformat(timespec="microseconds")
        summary = WatchRecord(ansibleResult=totals, outputLength=self._output.length)
        if self._requeue_after is not None:
            summary["requeueAfter"] = self._requeue_after
        return summary

    def _log(self, kind: str, data: Json, text: str) -> None:
        if self._log_events == "tasks":
            text = _task_entry(kind, data, text)
        if self._log_events != "nothing" and text.strip():
            entry = self._output.clean(text).strip()[:_LONGEST_LOG_ENTRY]
            log.info("%s", entry, extra={"run": self._run})


def _task_entry(kind: str, data: Json, text: str) -> str:
    """One line for a task, and what it printed if that is what the task is for, or if it failed."""
    is_debug = data.get("task_action") in _DEBUG_ACTIONS
    if kind == "runner_item_on_failed" or (kind == "runner_item_on_ok" and is_debug):
        return text
    if not (outcome := _OUTCOMES.get(kind)):
        return ""
    details = f"\n{text}" if outcome in ("failed", "unreachable") or (is_debug and outcome == "ok") else ""
    if outcome == "ok" and as_mapping(data.get("res")).get("changed"):
        outcome = "changed"
    return f"Task {outcome}: {data.get('task')}{details}"

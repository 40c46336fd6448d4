"""Turns a play's events into the `ansibleRun` of its result, and finds the task that failed it."""

import json
from typing import Any

from anarchy_operator.execution.output import PlayOutput
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.times import format_precise_time, parse_time, utc_now
from anarchy_operator.resources.trimming import RESULT_LIMIT, json_size, shrink

_HOST_FLAGS = {
    "runner_on_ok": "ok",
    "runner_on_failed": "failed",
    "runner_on_skipped": "skipped",
    "runner_on_unreachable": "failed",
}
_ITEM_FLAGS = {
    "runner_item_on_ok": "ok",
    "runner_item_on_failed": "failed",
    "runner_item_on_skipped": "skipped",
}
_STATS = ("ok", "changed", "failures", "ignored", "rescued", "skipped", "unreachable")
# Past this many bytes of values, keep less of each: far more than this is trimmed in the end anyway.
_ROOM = 16 * RESULT_LIMIT
_LIMIT_WHEN_FULL = 2048


class PlayRecord:
    def __init__(self, output: PlayOutput) -> None:
        self.plays: list[Json] = []
        self._output = output
        self._tasks: dict[str, Json] = {}
        # The id of each task that failed, and what to say about it.
        self._failures: list[tuple[str, str]] = []
        self._size = 0

    def add_event(self, event: Json) -> None:
        kind, data = event.get("event"), event.get("event_data") or {}
        self._output.masker.learn([data.get("res"), data.get("args")])
        if text := event.get("stdout"):
            self._output.write_line(text)
        if kind == "playbook_on_play_start":
            self.plays.append({"name": data.get("name"), "id": data.get("play_uuid"), "start": _time(event)})
            self.plays[-1]["tasks"] = []
        elif not self.plays:
            return
        elif kind == "playbook_on_task_start":
            self._start_task(event, data)
        elif kind == "playbook_on_stats":
            self.plays[-1]["stats"] = _stats(data)
        elif kind in _HOST_FLAGS:
            self._end_task(event, data, _HOST_FLAGS[kind])
        elif kind in _ITEM_FLAGS:
            self._add_item(event, data, _ITEM_FLAGS[kind])

    def failure(self, rescued: set[str]) -> str | None:
        """Describe the first failure that was neither ignored nor rescued. Later ones are in `always`."""
        return next((message for task_id, message in self._failures if task_id not in rescued), None)

    def _start_task(self, event: Json, data: Json) -> Json:
        task: Json = {
            "name": data.get("name") or data.get("task"),
            "action": data.get("task_action"),
            "id": data.get("task_uuid"),
            "start": _time(event),
            "hosts": {},
        }
        self.plays[-1]["tasks"].append(task)
        self._tasks[str(task["id"])] = task
        return task

    def _task(self, event: Json, data: Json) -> Json:
        return self._tasks.get(str(data.get("task_uuid"))) or self._start_task(event, data)

    def _end_task(self, event: Json, data: Json, flag: str) -> None:
        task, host, result = self._task(event, data), data["host"], _result(data)
        task["end"] = _time(event)
        entry = task["hosts"].setdefault(host, {})
        entry[flag] = True
        entry["args"] = self._bounded(data.get("args") or {})
        entry["result"] = self._bounded(result, failed=flag == "failed")
        if flag == "failed" and not data.get("ignore_errors"):
            message = f"{host} failed {task['action']}, {task['name']}: {_message(result)}"
            self._failures.append((task["id"], message))

    def _add_item(self, event: Json, data: Json, flag: str) -> None:
        result = _result(data)
        item = self._bounded(result.get(result.get("ansible_loop_var", "item")))
        entry = self._task(event, data)["hosts"].setdefault(data["host"], {})
        entry.setdefault("items", []).append(
            {"item": item, flag: True, "result": self._bounded(result, failed=flag == "failed")}
        )

    def _bounded(self, value: Any, *, failed: bool = False) -> Any:
        limit = RESULT_LIMIT if failed or self._size < _ROOM else _LIMIT_WHEN_FULL
        size = json_size(value)
        self._size += min(size, limit)
        # Masked first: the part of a secret that a cut leaves could not be recognised later.
        return value if size <= limit else shrink(self._output.masker.value(value), limit)


def _time(event: Json) -> str:
    return format_precise_time(parse_time(event["created"]) if event.get("created") else utc_now())


def _result(data: Json) -> Json:
    result = _public(data.get("res") or {})
    if isinstance(items := result.get("results"), list):
        result["results"] = [_public(item) if isinstance(item, dict) else item for item in items]
    return result


def _public(result: Json) -> Json:
    return {key: value for key, value in result.items() if not key.startswith("_ansible_")}


def _message(result: Json) -> str:
    message = next((result[key] for key in ("msg", "censored", "reason", "stderr") if result.get(key)), None)
    if message is None:
        return "the task gave no message"
    return message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)


def _stats(data: Json) -> Json:
    counts = {name: data.get("dark" if name == "unreachable" else name) or {} for name in _STATS}
    return {
        host: {name: by_host.get(host, 0) for name, by_host in counts.items()}
        for host in data.get("processed") or {}
    }

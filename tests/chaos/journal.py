"""What the plays themselves say they did. Times are on the machine's monotonic clock."""

import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROLE = Path(__file__).parent / "role"


@dataclass
class Play:
    """One attempt at a run. It was certainly going on from `start` to `end`."""

    subject: str
    handler: str
    start: float
    end: float
    done: bool = False
    governor: str = ""
    pod: str = ""
    action: str | None = None
    action_name: str | None = None
    action_type: str | None = None
    token: str | None = None
    callback: str | None = None
    asked_by: str | None = None
    account: str | None = None
    size: int | None = None


class Journal:
    def __init__(self, path):
        path.touch()
        self.path = path
        self._lock = threading.Lock()
        self._offset = 0
        self._plays = defaultdict(dict)

    def handler(self, *tasks, **settings):
        """A governor's handler in which the task `journal` is known."""
        variables = {"journal_path": str(self.path)}
        return {"roles": [str(ROLE)], "vars": variables, "tasks": list(tasks), **settings}

    def plays(self, subject=None, handler=None):
        """In the order in which they began, for one subject."""
        with self._lock:
            self._read_on()
            groups = [self._plays[subject]] if subject else self._plays.values()
            return [play for group in groups for play in group.values() if handler in (None, play.handler)]

    def _read_on(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            *lines, _ = file.read().split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            entry = json.loads(line)
            identity, at = entry.pop("id"), entry.pop("at")
            play = self._plays[entry["subject"]].setdefault(identity, Play(start=at, end=at, **entry))
            play.end, play.done = at, entry["done"]


def note(seconds=0, *, last=False):
    """The task that writes to the journal."""
    return {"journal": {"seconds": seconds, "last": last}}

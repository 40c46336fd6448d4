"""What the leader remembers of the plays of a front end that stores no runs in Kubernetes."""

import json
import threading
import zlib
from collections import Counter, OrderedDict
from typing import NamedTuple

from anarchy_operator.plays.work import FinishedAttempt, Hold, LiveLog, Observer, WorkSource
from anarchy_operator.resources.view import as_count

# Of the targets that ran last, the tasks and the end of the output are kept.
_KEPT_OUTPUTS = 256
_KEPT_LENGTH = 32 * 1024


class _LastPlay(NamedTuple):
    attempt: str
    # The offset at which its output began, and the end of that output.
    start: int
    output: LiveLog
    # Its `ansibleRun`, packed, since that of a long play takes half a megabyte as objects.
    record: bytes


class RecentPlays(Observer):
    """By UID. An offset counts all that a target has printed, so it never points into the wrong play."""

    def __init__(self, source: WorkSource) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._printed: Counter[str] = Counter()
        self._outputs: OrderedDict[str, _LastPlay] = OrderedDict()

    def ended(self, attempt: FinishedAttempt) -> None:
        if attempt.group.source is not self._source or not attempt.was_played:
            return
        uid, (heard, end), kept = attempt.target.uid, attempt.log.read(), LiveLog()
        text = attempt.result.get("output") or heard
        length = max(as_count(attempt.result.get("outputLength")) or 0, len(text), end)
        record = zlib.compress(json.dumps(attempt.result.get("ansibleRun")).encode(), 1)
        with self._lock:
            self._printed[uid] += length
            kept.append(tail := text[-_KEPT_LENGTH:], self._printed[uid] - len(tail))
            self._outputs[uid] = _LastPlay(attempt.claim.attempt, self._printed[uid] - length, kept, record)
            self._outputs.move_to_end(uid)
            if len(self._outputs) > _KEPT_OUTPUTS:
                self._outputs.popitem(last=False)

    def output(self, uid: str, hold: Hold | None, offset: int) -> tuple[str, int, bool]:
        """That of the play in progress or else the last, the offset to go on from, and whether it goes on."""
        with self._lock:
            printed, last = self._printed[uid], self._outputs.get(uid)
        if hold and not hold.loss and not (last and hold.claim.attempt == last.attempt):
            text, end = hold.log.read(max(0, offset - printed))
            return _admitting_cut(text, printed + end - max(offset, printed)), printed + end, True
        text = _admitting_cut(last.output.read(offset)[0], printed - max(offset, last.start)) if last else ""
        return text, printed, False

    def ansible_run(self, uid: str) -> object:
        """The tasks of the last play that has ended, or None."""
        with self._lock:
            last = self._outputs.get(uid)
        return json.loads(zlib.decompress(last.record)) if last else None

    def forget(self, uid: str) -> None:
        with self._lock:
            self._printed.pop(uid, None)
            self._outputs.pop(uid, None)


def _admitting_cut(text: str, whole_length: int) -> str:
    missing = whole_length - len(text)
    return f"[{missing:,} characters of output are not kept here]\n{text}" if missing > 0 else text

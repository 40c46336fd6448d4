"""What the leader remembers of the plays of a front end that stores no runs in Kubernetes."""

import threading
from collections import Counter, OrderedDict

from anarchy_operator.plays.work import FinishedAttempt, Hold, LiveLog, Observer, WorkSource
from anarchy_operator.resources.view import as_count, as_mapping

# Of the targets that ran last, the end of the output is kept.
_KEPT_OUTPUTS = 256
_KEPT_LENGTH = 32 * 1024


class RecentPlays(Observer):
    """By UID. An offset counts all that a target has printed, so it never points into the wrong play."""

    def __init__(self, source: WorkSource) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._printed: Counter[str] = Counter()
        self._outputs: OrderedDict[str, tuple[str, LiveLog]] = OrderedDict()

    def ended(self, attempt: FinishedAttempt) -> None:
        if attempt.group.source is not self._source or not attempt.was_played:
            return
        uid, (heard, end), kept = attempt.target.uid, attempt.log.read(), LiveLog()
        text = attempt.result.get("output") or heard
        length = max(
            as_count(as_mapping(attempt.result.get("ansibleRun")).get("outputLength")) or 0, len(text), end
        )
        with self._lock:
            self._printed[uid] += length
            kept.append(tail := text[-_KEPT_LENGTH:], self._printed[uid] - len(tail))
            self._outputs[uid] = attempt.claim.attempt, kept
            self._outputs.move_to_end(uid)
            if len(self._outputs) > _KEPT_OUTPUTS:
                self._outputs.popitem(last=False)

    def output(self, uid: str, hold: Hold | None, offset: int) -> tuple[str, int, bool]:
        """That of the play in progress or else the last, the offset to go on from, and whether it goes on."""
        with self._lock:
            printed, (attempt, kept) = self._printed[uid], self._outputs.get(uid, ("", LiveLog()))
        if hold and not hold.loss and hold.claim.attempt != attempt:
            text, end = hold.log.read(max(0, offset - printed))
            return text, printed + end, True
        return kept.read(offset)[0], printed, False

    def forget(self, uid: str) -> None:
        with self._lock:
            self._printed.pop(uid, None)
            self._outputs.pop(uid, None)

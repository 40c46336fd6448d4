"""What each pod has played, and when it last did."""

import threading
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from anarchy_operator.plays.work import Hold, Observer
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.times import utc_now
from anarchy_operator.resources.view import as_count, as_mapping


@dataclass(frozen=True)
class Tally:
    quiet_since: datetime
    runs: int = 0
    failures: int = 0
    slots: int = 0


class Ledger(Observer):
    """One for each term. It goes on from the counts in the runners' status."""

    def __init__(self, runners: Iterable[Json] = ()) -> None:
        self._lock = threading.Lock()
        self._tallies: dict[str, Tally] = {}
        for runner in runners:
            listed = as_mapping(runner.get("status")).get("pods")
            for pod in map(as_mapping, listed if isinstance(listed, list) else ()):
                runs, failures = as_count(pod.get("runCount")), as_count(pod.get("consecutiveFailureCount"))
                self._tallies[str(pod.get("name"))] = Tally(utc_now(), runs or 0, failures or 0)

    def ended(self, hold: Hold, status: str) -> None:
        pod = hold.claim.slot.pod
        with self._lock:
            tally = self._of(pod)
            failures = 0 if status == "successful" else tally.failures + 1
            self._tallies[pod] = Tally(utc_now(), tally.runs + 1, failures, tally.slots)

    def tally(self, pod: str, slots_in_sight: int = 0) -> Tally:
        with self._lock:
            tally = self._of(pod)
            if slots_in_sight > tally.slots:
                tally = self._tallies[pod] = replace(tally, slots=slots_in_sight)
            return tally

    def touch(self, pod: str) -> None:
        with self._lock:
            self._tallies[pod] = replace(self._of(pod), quiet_since=utc_now())

    def keep_only(self, pods: Container[str]) -> None:
        with self._lock:
            self._tallies = {pod: tally for pod, tally in self._tallies.items() if pod in pods}

    def _of(self, pod: str) -> Tally:
        return self._tallies.setdefault(pod, Tally(utc_now()))

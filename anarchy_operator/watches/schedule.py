"""What the leader remembers of a watched object, and when that makes a run due. No I/O and no clock."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime

from anarchy_operator.plays.backoff import Backoff

DEFAULT_BACKOFF = Backoff(0.005, 1000)


@dataclass(slots=True)
class Schedule:
    """Times are on the monotonic clock. A new leader starts afresh, with one run for every object."""

    uid: str
    backoff: Backoff = DEFAULT_BACKOFF
    # The object's fingerprint when the last run began.
    seen: Hashable = None
    # The attempt whose result is owed.
    attempt: str | None = None
    finalizes: bool = False
    # Set while a run is on offer.
    due_since: datetime | None = None
    succeeded_at: float | None = None
    # A retry or a `requeue_after`, in place of the period.
    again_at: float | None = None
    failures: int = 0
    last_failure: str = ""

    def next_run(self, period: float) -> float | None:
        """When a run is due if nothing triggers one."""
        if self.again_at is None and self.succeeded_at is not None and period > 0:
            return self.succeeded_at + period
        return self.again_at

    def take_triggers(self, fingerprint: Hashable) -> None:
        self.seen, self.due_since, self.succeeded_at, self.again_at = fingerprint, None, None, None

    def succeed(self, now: float, requeue_after: float | None = None) -> None:
        self.attempt, self.failures, self.last_failure, self.succeeded_at = None, 0, "", now
        self.again_at = None if requeue_after is None else now + requeue_after

    def fail(self, now: float, message: str) -> None:
        self.attempt, self.failures, self.last_failure = None, self.failures + 1, message[:500]
        self.again_at = now + self.backoff.after(self.failures)

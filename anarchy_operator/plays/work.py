"""What the dispatcher knows about work, and what it needs from the work's source."""

import threading
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from anarchy_operator.protocol import Attempt
from anarchy_operator.resources.claim import Claim, Loss
from anarchy_operator.resources.kinds import Json

_LIVE_LOG_LENGTH = 256 * 1024


class WorkSource(Protocol):
    """A key names something that has one play at a time, such as a subject."""

    def start(self, key: Any, claim: Claim, attempt: Attempt) -> Mapping[str, object] | None:
        """Record the claim and return what the runner needs, or None if the offer no longer stands."""

    def finish(self, key: Any, claim: Claim, result: Json) -> None:
        """Store the result. It may be one that is stored already."""

    def why_stop(self, key: Any, claim: Claim) -> str | None:
        """A reason to end the play before its time."""

    def wake(self, key: Any) -> None:
        """Look at the key again, and tell the dispatcher how it stands."""


@dataclass(frozen=True)
class Group:
    """Work that shares runner slots fairly with other groups: a governor's, say."""

    name: str
    source: WorkSource
    # The only runner pool that may play it.
    pool: str | None = None
    max_running: int | None = None
    # Something that a runner must say it can do.
    feature: str | None = None


@dataclass(frozen=True)
class Offer:
    """A run that is ready to be played."""

    key: Hashable
    group: Group
    run: str
    run_uid: str
    since: datetime
    # Routine work goes only where nothing else can.
    routine: bool = False


class LiveLog:
    """The end of a play's output so far."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._text = ""
        self._end = 0

    def append(self, text: str, offset: int) -> None:
        with self._lock:
            new = text[max(0, self._end - offset) :]
            self._text = (self._text + new)[-_LIVE_LOG_LENGTH:]
            self._end = max(self._end, offset + len(text))

    def read(self, offset: int = 0) -> tuple[str, int]:
        """What is kept from `offset` on, and the offset to go on from."""
        with self._lock:
            return self._text[max(0, len(self._text) - (self._end - offset)) :], self._end


@dataclass(eq=False)
class Hold:
    """A claim, as the leader follows it."""

    key: Hashable
    group: Group
    claim: Claim
    # On the monotonic clock, and no earlier than when this leader learned of the claim.
    started: float
    heard: float
    # Whether this leader knows at first hand that a runner has it.
    confirmed: bool = False
    starting: bool = False
    # The source has no record of it any more, but its play may still be going on.
    revoked: bool = False
    loss: Loss | None = None
    # Scheduling calls by action type, for runners that do not number them.
    calls: Counter[str | None] = field(default_factory=Counter)
    log: LiveLog = field(default_factory=LiveLog)


class Observer:
    """Called under the dispatcher's lock: note it, and do the work elsewhere."""

    def changed(self) -> None:
        """The offers or the holds have changed."""

    def started(self, offer: Offer, hold: Hold) -> None:
        pass

    def ended(self, hold: Hold, status: str) -> None:
        pass

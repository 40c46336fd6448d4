"""Why something is not being played."""

from dataclasses import dataclass

WAITING_FOR_LOCK = "WaitingForLock"


@dataclass(frozen=True)
class Wait:
    """A reason for programs and a message for people."""

    reason: str
    message: str

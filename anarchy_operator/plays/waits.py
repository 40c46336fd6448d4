"""Why something is not being played."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wait:
    """A reason for programs and a message for people."""

    reason: str
    message: str

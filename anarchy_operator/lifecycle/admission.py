"""Who may start, among the actions that have a `maxConcurrent` or locks."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from anarchy_operator.lifecycle.state import State, Verdict, Wait
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.times import format_interval
from anarchy_operator.resources.view import as_count, as_interval

WAITING_FOR_LOCK = "WaitingForLock"
# Naming the holder to everyone in a long line would cost a write for each of them at each handover.
_TOLD_THE_HOLDER = 10


class MissingKey(Exception):
    pass


@dataclass(frozen=True)
class Applicant:
    subject: str
    action: str
    # What its Leases name as their holder.
    holder: str
    governor: str
    type: str
    limit: int | None
    locks: tuple[str, ...]
    order: tuple[datetime, tuple[str, str, str]]


@dataclass(frozen=True)
class Obstacle:
    """With no lock, it is the limit."""

    lock: str | None = None
    holder: str | None = None


def lock_holder(action: Action) -> str:
    return f"action/{action.name}/{action.uid[:8]}"


def lock_timeouts(state: State, action: Action) -> dict[str, timedelta | None]:
    """The locks that the action needs, by their full names."""
    timeouts = {}
    for lock in state.governor.actions[action.type].get("locks") or ():
        name = lock["name"]
        if key_var := lock.get("keyVar"):
            key = state.subject.vars.get(key_var)
            if not isinstance(key, str | int | float) or key == "":
                found = "does not set it" if key is None else f"sets it to {key!r}"
                raise MissingKey(f"lock {name} needs text in the var {key_var}, but the subject {found}")
            name = f"{name}/{key}"
        timeouts[name] = as_interval(lock.get("timeout"))
    return timeouts


def applicant_for(state: State, action: Action) -> Applicant:
    return Applicant(
        state.subject.name,
        action.name,
        lock_holder(action),
        state.governor.name,
        action.type,
        as_count(state.governor.actions[action.type].get("maxConcurrent")),
        tuple(sorted(lock_timeouts(state, action))),
        (action.after or action.created, action.arrival),
    )


class Plan:
    """Serves applicants in the order in which they are considered, which must be oldest first.

    An applicant gets all that it needs or nothing, so locks cannot deadlock. One that waits for a lock
    keeps its place in line for its other locks too, so it cannot starve.
    """

    def __init__(
        self, in_progress: Callable[[str, str], int], holder_of: Callable[[str], str | None]
    ) -> None:
        self.obstacles: dict[str, Obstacle | None] = {}
        self._in_progress = in_progress
        self._holder_of = holder_of
        self._taken: dict[tuple[str, str], int] = {}
        self._first_in_line: dict[str, str] = {}
        self._line_lengths: Counter[str] = Counter()

    def consider(self, applicant: Applicant) -> None:
        self.obstacles[applicant.subject] = self._obstacle(applicant)

    def _obstacle(self, applicant: Applicant) -> Obstacle | None:
        kind = applicant.governor, applicant.type
        if kind not in self._taken:
            self._taken[kind] = self._in_progress(*kind)
        if applicant.limit is not None and self._taken[kind] >= applicant.limit:
            return Obstacle()
        obstacle = None
        for lock in applicant.locks:
            first_in_line = self._first_in_line.setdefault(lock, applicant.holder)
            self._line_lengths[lock] += 1
            holder = self._holder_of(lock) or first_in_line
            if holder != applicant.holder and not obstacle:
                obstacle = Obstacle(lock, holder if self._line_lengths[lock] <= _TOLD_THE_HOLDER else None)
        if not obstacle:
            self._taken[kind] += 1
        return obstacle


def refusal(state: State, action: Action, obstacle: Obstacle, holder: str | None) -> Verdict:
    """`holder` is whoever has the obstacle's lock right now."""
    if obstacle.lock is None:
        limit = state.governor.actions[action.type].get("maxConcurrent")
        message = f"waits for a place: governor {state.governor.name} allows {limit} {action.type} at once"
        return Verdict(Wait("WaitingForCapacity", message))
    if not obstacle.holder:
        why = "behind older actions"
    else:
        why = f"held by {holder}" if holder else f"behind {obstacle.holder}"
    timeout = lock_timeouts(state, action).get(obstacle.lock)
    deadline = (action.lock_wait_since or state.now) + timeout if timeout else None
    if timeout and deadline and deadline <= state.now:
        why = f"held by {holder}" if holder else why
        return Verdict(failure=f"lock {obstacle.lock} was not free within {format_interval(timeout)}: {why}")
    return Verdict(Wait(WAITING_FOR_LOCK, f"waits for lock {obstacle.lock}, {why}"), review_at=deadline)

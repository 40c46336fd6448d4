"""Who may start, among the actions that have a `maxConcurrent` or locks."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

from anarchy_operator.governors.rules.state import State, Verdict
from anarchy_operator.plays.waits import WAITING_FOR_LOCK as WAITING_FOR_LOCK
from anarchy_operator.plays.waits import Wait
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.times import format_interval
from anarchy_operator.resources.view import as_count, as_interval

# Naming the holder to everyone in a long line would cost a write for each of them at each handover.
_TOLD_THE_HOLDER = 5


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
    # Shortest timeout first, so that the lock it is told of is the one that can fail it soonest.
    locks: tuple[str, ...]
    order: tuple[datetime, tuple[str, str, str]]


@dataclass(frozen=True)
class Obstacle:
    """With no lock, it is the limit."""

    lock: str | None = None
    # Who is in the way, as it is told: "held by ..." or "behind ...".
    why: str = ""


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
    timeouts = lock_timeouts(state, action)
    return Applicant(
        state.subject.name,
        action.name,
        lock_holder(action),
        state.governor.name,
        action.type,
        as_count(state.governor.actions[action.type].get("maxConcurrent")),
        tuple(sorted(timeouts, key=lambda lock: (timeouts[lock] or timedelta.max, lock))),
        (action.after or action.created, action.arrival),
    )


class Plan:
    """Serves applicants in the order in which they are considered, which must be oldest first.

    An applicant gets all that it needs or nothing, so locks cannot deadlock. One that waits keeps its
    turn at each of its locks, so it cannot starve. It takes no place until it starts.
    """

    def __init__(
        self, in_progress: Callable[[str, str], int], holder_of: Callable[[str], str | None]
    ) -> None:
        self.obstacles: dict[str, Obstacle | None] = {}
        self._in_progress = cache(in_progress)
        self._holder_of = cache(holder_of)
        self._admitted: Counter[tuple[str, str]] = Counter()
        self._lines: defaultdict[str, list[Applicant]] = defaultdict(list)

    def consider(self, applicant: Applicant) -> None:
        if applicant.limit == 0:
            self.obstacles[applicant.subject] = Obstacle()
            return  # A type that is paused keeps nobody from a lock.
        # Locks come first: a place frees and fills at each handover, and a whole line would be told of it.
        obstacle = next(filter(None, (self._in_way(applicant, lock) for lock in applicant.locks)), None)
        self.obstacles[applicant.subject] = obstacle or self._take_place(applicant)
        for lock in applicant.locks:
            self._lines[lock].append(applicant)

    def _take_place(self, applicant: Applicant) -> Obstacle | None:
        kind = applicant.governor, applicant.type
        if applicant.limit is not None and self._in_progress(*kind) + self._admitted[kind] >= applicant.limit:
            return Obstacle()
        self._admitted[kind] += 1
        return None

    def _in_way(self, applicant: Applicant, lock: str) -> Obstacle | None:
        line, holder = self._lines[lock], self._holder_of(lock)
        if holder == applicant.holder or not (holder or line):
            return None
        if len(line) >= _TOLD_THE_HOLDER:
            return Obstacle(lock, "behind older actions")
        if not holder and self.obstacles[line[0].subject]:
            return Obstacle(lock, f"behind action {line[0].action}")
        return Obstacle(lock, f"held by {holder or line[0].holder}")


def refusal(state: State, action: Action, obstacle: Obstacle, holder: str | None) -> Verdict:
    """`holder` is whoever has the obstacle's lock right now."""
    lock = obstacle.lock
    if lock is None:
        limit = state.governor.actions[action.type].get("maxConcurrent")
        message = f"waits for a place: governor {state.governor.name} allows {limit} {action.type} at once"
        return Verdict(Wait("WaitingForCapacity", message))
    wait = Wait(WAITING_FOR_LOCK, f"waits for lock {lock}, {obstacle.why}")
    timeout = lock_timeouts(state, action)[lock]
    if not timeout:
        return Verdict(wait)
    deadline = (action.lock_wait_since or state.now) + timeout
    if state.now < deadline:
        return Verdict(wait, review_at=deadline)
    why = f"held by {holder}" if holder else obstacle.why
    return Verdict(failure=f"lock {lock} was not free within {format_interval(timeout)}: {why}")

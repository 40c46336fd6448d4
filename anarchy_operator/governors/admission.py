"""The line of actions that wait for a place or a lock. It is rebuilt from the actions by each leader."""

import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field

from anarchy_operator.governors.action_locks import ActionLocks
from anarchy_operator.governors.caches import Caches
from anarchy_operator.governors.rules.actions import next_action
from anarchy_operator.governors.rules.admission import (
    WAITING_FOR_LOCK,
    Applicant,
    MissingKey,
    Plan,
    applicant_for,
    lock_holder,
    refusal,
)
from anarchy_operator.governors.rules.state import State, Verdict
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.waits import Wait
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.governor import Governor
from anarchy_operator.resources.kinds import Json

_REPLAN = "plan"
# A worker waits this long for an action's Leases. After that it serves others, and the subject is woken.
_LEASE_WAIT_SECONDS = 1.0


@dataclass
class _Grant:
    """A place and locks, reserved for an action until its status says that it has started."""

    applicant: Applicant
    # Whether its Leases could be taken.
    leases: Future[bool] = field(default_factory=Future)
    # Whether its subject has been told that it may start.
    told: bool = False


class Admission:
    """The mutex guards only memory. No request to Kubernetes is made under it."""

    def __init__(self, client: KubeClient, caches: Caches, term: Term, wake: Callable[[str], None]) -> None:
        self._caches = caches
        self._term = term
        self._wake = wake
        self._read: Callable[[str], State | None] = lambda _: None
        self._mutex = threading.RLock()
        # Both by subject.
        self._waiting: dict[str, Applicant] = {}
        self._granted: dict[str, _Grant] = {}
        # The generation of each governor, by UID, under which its subjects were lined up.
        self._lined_up: dict[str, int] = {}
        self._queue: WorkQueue[str] = WorkQueue()
        self._locks = ActionLocks(client, caches, term, self._is_granted, self._replan_soon)
        self._plan = Plan(self._in_progress, self._holder)
        self._last_planned: Applicant | None = None
        self._outdated = False

    def start(self, read: Callable[[str], State | None]) -> None:
        self._read = read
        self._term.follow(self._caches.actions, self._on_action)
        for raw in self._caches.governors.all():
            self._line_up(Governor(self._caches.domain, raw))
        self._locks.start()
        self._term.loops.consume("admission", self._queue, lambda _: self._replan())

    def admit(self, state: State, action: Action) -> Verdict:
        while isinstance(grant := self._apply(state, action), _Grant):
            if not wait([grant.leases], _LEASE_WAIT_SECONDS).done:
                grant.leases.add_done_callback(lambda _: self._wake(state.subject.name))
                locks = ", ".join(grant.applicant.locks)
                return Verdict(Wait(WAITING_FOR_LOCK, f"waits for Kubernetes to store the Lease of {locks}"))
            if not grant.leases.exception() and grant.leases.result():
                grant.told = True
                return Verdict()
            with self._mutex:
                self._revoke(state.subject.name)
                if error := grant.leases.exception():
                    raise error
                # A Lease was not as the plan had it. The cache knows better now.
                self._waiting[state.subject.name] = grant.applicant
        return grant

    def _apply(self, state: State, action: Action) -> _Grant | Verdict:
        subject = state.subject.name
        with self._mutex:
            self._line_up(state.governor)
            try:
                applicant = applicant_for(state, action)
            except MissingKey as error:
                self.withdraw(subject)
                return Verdict(Wait("LockKeyMissing", str(error)))
            if (grant := self._granted.get(subject)) and grant.applicant == applicant:
                return grant
            self._revoke(subject)
            self._enter(applicant)
            if obstacle := self._plan.obstacles[subject]:
                return refusal(
                    state, action, obstacle, self._holder(obstacle.lock) if obstacle.lock else None
                )
            grant = self._granted[subject] = _Grant(applicant)
            self._leave(subject)
        if applicant.locks:
            threading.Thread(target=self._take_leases, args=(grant,), name="take-leases", daemon=True).start()
        else:
            grant.leases.set_result(True)
        return grant

    def _take_leases(self, grant: _Grant) -> None:
        try:
            grant.leases.set_result(self._locks.acquire(grant.applicant))
        except Exception as error:
            grant.leases.set_exception(error)

    def settled(self, subject: str, state: State) -> None:
        """A subject that has come to rest without being told to wait is no longer in line."""
        if not any(verdict.wait for verdict in state.verdicts.values()):
            self.withdraw(subject)
        elif (grant := self._granted.get(subject)) and grant.told:
            with self._mutex:
                self._revoke(subject)

    def withdraw(self, subject: str) -> None:
        """Take the subject out of the line, and free what was reserved for it."""
        if subject in self._waiting or subject in self._granted:
            with self._mutex:
                self._leave(subject)
                self._revoke(subject)

    def _revoke(self, subject: str) -> None:
        if grant := self._granted.pop(subject, None):
            self._locks.review(grant.applicant.holder)
            self._replan_soon()

    def waiting(self) -> Counter[tuple[str, str]]:
        """How many wait, by governor and action type."""
        return Counter((each.governor, each.type) for each in list(self._waiting.values()))

    def _line_up(self, governor: Governor) -> None:
        """Under a new leader or a new limit, the first to ask must not go before older ones."""
        if self._lined_up.get(governor.uid, 0) >= governor.generation:
            return
        self._lined_up[governor.uid] = governor.generation
        if not any(map(governor.is_limited, governor.actions)):
            return
        for subject in self._caches.subjects_of(governor.name):
            state = self._read(subject.name)
            action = next_action(state) if state and state.known_governor else None
            if state and action and state.governor.is_limited(action.type):
                with suppress(MissingKey):
                    self._take_in(state, action, applicant_for(state, action))
        self._replan_soon()

    def _take_in(self, state: State, action: Action, applicant: Applicant) -> None:
        if action.started:
            self._locks.restore(applicant)
            return
        if state.has_begun(action):
            # The last leader died between creating the run and recording it.
            grant = self._granted[applicant.subject] = _Grant(applicant, told=True)
            grant.leases.set_result(True)
        elif action.after and action.after <= state.now and applicant.subject not in self._granted:
            self._waiting[applicant.subject] = applicant
        else:
            return
        self._wake(applicant.subject)

    def _leave(self, subject: str) -> None:
        if self._waiting.pop(subject, None):
            self._replan_soon()

    def _enter(self, applicant: Applicant) -> None:
        earlier = self._waiting.get(applicant.subject)
        self._waiting[applicant.subject] = applicant
        last = self._last_planned
        if not earlier and not self._outdated and (not last or last.order <= applicant.order):
            self._plan.consider(applicant)
            self._last_planned = applicant
            return
        self._outdated |= earlier != applicant
        self._replan()

    def _replan_soon(self) -> None:
        self._outdated = True
        self._queue.add(_REPLAN)

    def _replan(self) -> None:
        with self._mutex:
            if not self._outdated:
                return
            self._outdated = False
            earlier, self._plan = self._plan, Plan(self._in_progress, self._holder)
            self._last_planned = None
            for applicant in sorted(self._waiting.values(), key=lambda each: each.order):
                self._plan.consider(applicant)
                self._last_planned = applicant
            for subject, obstacle in self._plan.obstacles.items():
                if earlier.obstacles.get(subject) != obstacle:
                    self._wake(subject)

    def _in_progress(self, governor: str, action_type: str) -> int:
        started = {action.name for action in self._caches.in_progress(governor, action_type)}
        granted = (each for each in self._grantees() if (each.governor, each.type) == (governor, action_type))
        return len(started | {each.action for each in granted})

    def _is_granted(self, holder: str) -> bool:
        return any(each.holder == holder for each in self._grantees())

    def _holder(self, lock: str) -> str | None:
        reserved = (each.holder for each in self._grantees() if lock in each.locks)
        return self._locks.holder(lock) or next(reserved, None)

    def _grantees(self) -> list[Applicant]:
        with self._mutex:
            return [grant.applicant for grant in self._granted.values()]

    def _on_action(self, old: Json | None, new: Json | None) -> None:
        if not old:
            return
        before, after = Action(self._caches.domain, old), new and Action(self._caches.domain, new)
        if not before.finished and (not after or after.finished or after.deleting):
            self._locks.review(lock_holder(before))
            if before.started:
                self._replan_soon()
        elif after and after.in_progress and not before.started:
            self._take_in_restored(after)

    def _take_in_restored(self, action: Action) -> None:
        """An action that was in progress in a backup starts without asking, and must have its locks."""
        subject = self._caches.subject(action.subject_name)
        governor = self._caches.governor_of(subject) if subject else None
        if not governor or not governor.is_limited(action.type) or self._is_granted(lock_holder(action)):
            return
        if state := self._read(action.subject_name):
            with suppress(MissingKey):
                self._locks.restore(applicant_for(state, action))
            self._replan_soon()

"""The line of actions that wait for a place or a lock. It is rebuilt from the actions by each leader."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from anarchy_operator.governors.action_locks import ActionLocks
from anarchy_operator.governors.caches import Caches
from anarchy_operator.governors.rules.actions import next_action
from anarchy_operator.governors.rules.admission import (
    Applicant,
    MissingKey,
    Plan,
    applicant_for,
    lock_holder,
    refusal,
)
from anarchy_operator.governors.rules.state import State, Verdict, Wait
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.plays.term import Term
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.governor import Governor
from anarchy_operator.resources.kinds import Json

_REPLAN = "plan"


class Admission:
    def __init__(self, client: KubeClient, caches: Caches, term: Term, wake: Callable[[str], None]) -> None:
        self._caches = caches
        self._term = term
        self._wake = wake
        self._read: Callable[[str], State | None] = lambda _: None
        self._mutex = threading.RLock()
        # Both by subject. A grant counts until the action's status says that it has started.
        self._waiting: dict[str, Applicant] = {}
        self._granted: dict[str, Applicant] = {}
        # The generation of each governor, by UID, under which its subjects were lined up.
        self._lined_up: dict[str, int] = {}
        self._queue: WorkQueue[str] = WorkQueue()
        self._locks = ActionLocks(client, caches, term, self._mutex, self._is_granted, self._replan_soon)
        self._plan = Plan(self._in_progress, self._locks.holder)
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
        with self._mutex:
            self._line_up(state.governor)
            try:
                applicant = applicant_for(state, action)
            except MissingKey as error:
                self._leave(state.subject.name)
                return Verdict(Wait("LockKeyMissing", str(error)))
            if self._granted.get(applicant.subject) == applicant:
                return Verdict()
            self._enter(applicant)
            while not (obstacle := self._plan.obstacles[applicant.subject]):
                if self._locks.acquire(applicant):
                    self._granted[applicant.subject] = applicant
                    self._leave(applicant.subject)
                    return Verdict()
                # A Lease was not as the plan had it. The cache knows better now.
                self._outdated = True
                self._replan()
            holder = self._locks.holder(obstacle.lock) if obstacle.lock else None
            return refusal(state, action, obstacle, holder)

    def settled(self, subject: str, state: State | None) -> None:
        """A subject that has come to rest without being told to wait is no longer in line."""
        if subject not in self._waiting and subject not in self._granted:
            return
        with self._mutex:
            if not state or not any(verdict.wait for verdict in state.verdicts.values()):
                self._leave(subject)
            if grant := self._granted.pop(subject, None):
                self._locks.review(grant.holder)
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
            self._granted[applicant.subject] = applicant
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
            earlier, self._plan = self._plan, Plan(self._in_progress, self._locks.holder)
            self._last_planned = None
            for applicant in sorted(self._waiting.values(), key=lambda each: each.order):
                self._plan.consider(applicant)
                self._last_planned = applicant
            for subject, obstacle in self._plan.obstacles.items():
                if earlier.obstacles.get(subject) != obstacle:
                    self._wake(subject)

    def _in_progress(self, governor: str, action_type: str) -> int:
        started = {action.name for action in self._caches.in_progress(governor, action_type)}
        granted = (
            each for each in self._granted.values() if (each.governor, each.type) == (governor, action_type)
        )
        return len(started | {each.action for each in granted})

    def _is_granted(self, holder: str) -> bool:
        return any(each.holder == holder for each in self._granted.values())

    def _on_action(self, old: Json | None, new: Json | None) -> None:
        if not old:
            return
        before, after = Action(self._caches.domain, old), new and Action(self._caches.domain, new)
        if not before.finished and (not after or after.finished or after.deleting):
            self._locks.review(lock_holder(before))
            if before.started:
                self._replan_soon()

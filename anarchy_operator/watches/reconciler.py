"""Decides, for one watched object at a time, whether a run is due, and offers it to the dispatcher."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta

from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.plays.fence import Fence
from anarchy_operator.plays.recent import RecentPlays
from anarchy_operator.plays.target import Target
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.work import Group, Offer
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.times import format_interval, utc_now
from anarchy_operator.watches.config import GVK
from anarchy_operator.watches.kinds import WatchedKind
from anarchy_operator.watches.objects import Key, Watched
from anarchy_operator.watches.schedule import Schedule
from anarchy_operator.watches.writes import ObjectWrites

log = logging.getLogger(__name__)


class Reconciler:
    """A schedule is changed only by whoever has its key from the queue."""

    def __init__(
        self,
        kinds: Mapping[GVK, WatchedKind],
        writes: ObjectWrites,
        term: Term,
        fence: Fence,
        default_period: float,
    ) -> None:
        self.kinds = kinds
        self.writes = writes
        self.queue: WorkQueue[Key] = WorkQueue()
        self.schedules: dict[Key, Schedule] = {}
        # Objects of which a dependent has changed since their last run began.
        self.poked: set[Key] = set()
        self._groups: Mapping[GVK, Group] = {}
        self._term = term
        self._fence = fence
        self._default_period = default_period
        self._inherited: set[Key] = set()

    def start(self, groups: Mapping[GVK, Group], recent: RecentPlays, workers: int) -> None:
        self._groups, self._recent = groups, recent
        self._inherited = set(self._keys())
        self._wake_all()
        self._fence.start(self._wake_all)
        self._term.loops.consume("watches", self.queue, self._reconcile, workers)

    def poke(self, key: Key) -> None:
        self.poked.add(key)
        self.queue.add(key)

    def fail(self, key: Key, schedule: Schedule, message: str, totals: Json | None = None) -> None:
        """However an attempt fails, the object says so, and the next one waits for the backoff."""
        self.writes.failure(key, schedule.uid, message, totals or {})
        schedule.fail(time.monotonic(), message)

    def describe(self, key: Key) -> str:
        obj, schedule = self.kinds[key.gvk].cached(key), self.schedules.get(key)
        if schedule and schedule.attempt and (hold := self._term.dispatcher.hold(key)):
            return f"Running{' its finalizer' if schedule.finalizes else ''} on {hold.claim.slot.pod}"
        if not obj:
            return "It does not exist, or its namespace is not watched"
        if cause := obj.why_skipped or obj.period_problem:
            return cause
        if wait := self._fence.wait:
            return wait.message
        if not schedule or schedule.due_since:
            return self._term.dispatcher.why_queued(self._groups[key.gvk]).message
        due = schedule.next_run(obj.period(self._default_period))
        if due is None:
            return "Waiting for a change"
        when = format_interval(timedelta(seconds=max(0, due - time.monotonic())))
        if schedule.failures:
            return f"Trying again in {when}, after failure {schedule.failures}: {schedule.last_failure}"
        cause = "the periodic run" if schedule.again_at is None else "the run that requeue_after asked for"
        return f"Waiting for a change, or {when} for {cause}"

    def _keys(self) -> list[Key]:
        return [kind.key_of(obj.raw) for kind in self.kinds.values() for obj in kind.all()]

    def _wake_all(self) -> None:
        for key in self._keys():
            self.queue.add(key, low_priority=True)

    def _reconcile(self, key: Key) -> float | None:
        dispatcher, group = self._term.dispatcher, self._groups[key.gvk]
        if hold := dispatcher.hold(key):
            if not (loss := hold.loss):
                return None
            if (schedule := self.schedules.get(key)) and schedule.attempt == loss.attempt:
                log.warning("The run of %s is lost: %s", key, loss.because)
                self.fail(key, schedule, f"The run was lost: {loss.because}")
            dispatcher.release(key)
        obj = self.kinds[key.gvk].cached(key)
        schedule = self._schedule(key, obj)
        if not obj or not schedule or obj.why_skipped or self._fence.wait:
            if schedule:
                schedule.due_since = None
            dispatcher.offer(key, None)
            return None
        triggered = key in self.poked or schedule.seen != obj.fingerprint
        if problem := obj.period_problem:
            dispatcher.offer(key, None)
            if triggered or schedule.again_at is not None:
                log.warning("Not running %s: %s", key, problem)
                self.writes.failure(key, obj.uid, problem, {}, always=True)
                self.poked.discard(key)
                schedule.take_triggers(obj.fingerprint)
            return None
        due, now = schedule.next_run(obj.period(self._default_period)), time.monotonic()
        if triggered or (due is not None and due <= now):
            schedule.due_since = schedule.due_since or utc_now()
            dispatcher.offer(
                key,
                Offer(
                    key, group, Target.of(obj.raw), str(key), obj.uid, schedule.due_since, (), not triggered
                ),
            )
            return None
        schedule.due_since = None
        dispatcher.offer(key, None)
        return None if due is None else due - now

    def _schedule(self, key: Key, obj: Watched | None) -> Schedule | None:
        inherited = key in self._inherited
        self._inherited.discard(key)
        obj = obj if obj and (obj.selected or (obj.deleting and obj.has_finalizer)) else None
        if (schedule := self.schedules.get(key)) and not (obj and obj.uid == schedule.uid):
            self._recent.forget(self.schedules.pop(key).uid)
        if not obj:
            self.poked.discard(key)
            return None
        if not (schedule := self.schedules.get(key)):
            schedule = self.schedules[key] = Schedule(obj.uid)
            never_run = obj.watch.manage_status and not obj.conditions
            # The run that every object gets from a new leader is routine, and must not hold up edits.
            if inherited and not (obj.deleting or never_run):
                schedule.seen, schedule.again_at = obj.fingerprint, time.monotonic()
        return schedule

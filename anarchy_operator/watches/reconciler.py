"""Decides, for one watched object at a time, whether a run is due, and offers it to the dispatcher."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta

from anarchy_operator.kube.errors import KubeError
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.plays.target import Target
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.work import Group, Offer
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.times import format_interval, format_time, utc_now
from anarchy_operator.resources.view import as_mapping
from anarchy_operator.watches import conditions
from anarchy_operator.watches.conditions import Transition, conditions_of
from anarchy_operator.watches.config import GVK
from anarchy_operator.watches.kinds import WatchedKind
from anarchy_operator.watches.metrics import WatchMetrics
from anarchy_operator.watches.objects import Watched
from anarchy_operator.watches.roll_call import RollCall
from anarchy_operator.watches.standing import Key, Standing

log = logging.getLogger(__name__)


class Reconciler:
    """A standing is changed only by whoever has its key from the queue."""

    def __init__(
        self,
        kinds: Mapping[GVK, WatchedKind],
        term: Term,
        roll_call: RollCall,
        metrics: WatchMetrics,
        default_period: float,
    ) -> None:
        self.kinds = kinds
        self.queue: WorkQueue[Key] = WorkQueue()
        self.standings: dict[Key, Standing] = {}
        # Objects of which a dependent has changed since their last run began.
        self.poked: set[Key] = set()
        self._groups: Mapping[GVK, Group] = {}
        self._term = term
        self._roll_call = roll_call
        self._metrics = metrics
        self._default_period = default_period
        self._inherited: set[Key] = set()

    def start(self, groups: Mapping[GVK, Group], workers: int) -> None:
        self._groups = groups
        self._inherited = set(self._keys())
        self._wake_all()
        self._roll_call.start(self._wake_all)
        self._term.loops.consume("watches", self.queue, self._reconcile, workers)

    def poke(self, key: Key) -> None:
        self.poked.add(key)
        self.queue.add(key)

    def write_status(
        self, key: Key, uid: str, transition: Transition, *, unless_skipped: bool = False
    ) -> Watched | None:
        def change(obj: Watched) -> Json | None:
            old = conditions_of(obj.raw)
            new = transition(old, format_time(utc_now()))
            if new == old or (unless_skipped and obj.why_skipped):
                return None
            return {"status": as_mapping(obj.raw.get("status")) | {"conditions": new}}

        self._term.ensure_leading()
        return self.kinds[key.gvk].rewrite(key, uid, change, "status")

    def report_host_error(self, key: Key, uid: str, message: str) -> None:
        """Even without `manageStatus`, where the kind may well have no status."""
        try:
            self.write_status(key, uid, lambda old, now: conditions.could_not_run(old, now, message))
        except KubeError as error:
            if error.is_transient:
                raise
            log.warning("Cannot write the status of %s: %s", key, error)
        self._metrics.count_result(key.gvk, "failed")

    def describe(self, key: Key) -> str:
        obj, standing = self.kinds[key.gvk].cached(key), self.standings.get(key)
        if standing and (run := standing.run):
            return f"Running{' its finalizer' if run.finalizes else ''} on {run.claim.slot.pod}"
        if not obj:
            return "It does not exist, or its namespace is not watched"
        if cause := obj.why_skipped or obj.period_problem:
            return cause
        if pods := self._roll_call.unheard:
            return f"Waiting to hear that no play of the last leader goes on in {', '.join(pods)}"
        if not standing or standing.due_since:
            return self._describe_queue(self._groups[key.gvk])
        due = standing.next_run(obj.period(self._default_period))
        if due is None:
            return "Waiting for a change"
        when = format_interval(timedelta(seconds=max(0, due - time.monotonic())))
        if standing.failures:
            return f"Trying again in {when}, after failure {standing.failures}: {standing.last_failure}"
        cause = "the periodic run" if standing.again_at is None else "the run that requeue_after asked for"
        return f"Waiting for a change, or {when} for {cause}"

    def _describe_queue(self, group: Group) -> str:
        running = sum(hold.group is group for hold in self._term.dispatcher.holds())
        if group.max_running and running >= group.max_running:
            return f"Waiting for one of its kind's {group.max_running} concurrent runs to end"
        return f"Waiting for a free slot in a runner of the pool {group.pool} that has the watches file"

    def _keys(self) -> list[Key]:
        return [kind.key_of(obj.raw) for kind in self.kinds.values() for obj in kind.all()]

    def _wake_all(self) -> None:
        for key in self._keys():
            self.queue.add(key, low_priority=True)

    def _reconcile(self, key: Key) -> float | None:
        dispatcher, group = self._term.dispatcher, self._groups[key.gvk]
        if self._is_playing(key, group):
            return None
        obj = self.kinds[key.gvk].cached(key)
        standing = self._standing(key, obj)
        if not obj or not standing or obj.why_skipped or self._roll_call.unheard:
            if standing:
                standing.due_since = None
            dispatcher.offer(key, None)
            return None
        triggered = key in self.poked or standing.seen != obj.fingerprint
        if problem := obj.period_problem:
            dispatcher.offer(key, None)
            if triggered or standing.again_at is not None:
                log.warning("Not running %s: %s", key, problem)
                self.report_host_error(key, obj.uid, problem)
                self.poked.discard(key)
                standing.take_triggers(obj.fingerprint)
            return None
        due, now = standing.next_run(obj.period(self._default_period)), time.monotonic()
        if triggered or (due is not None and due <= now):
            standing.due_since = standing.due_since or utc_now()
            dispatcher.offer(
                key,
                Offer(
                    key, group, Target.of(obj.raw), str(key), obj.uid, standing.due_since, (), not triggered
                ),
            )
            return None
        standing.due_since = None
        dispatcher.offer(key, None)
        return None if due is None else due - now

    def _is_playing(self, key: Key, group: Group) -> bool:
        """Also tells the dispatcher so."""
        standing, loss = self.standings.get(key), self._term.dispatcher.loss(key)
        if standing and standing.run and loss and loss.attempt == standing.run.claim.attempt:
            log.warning("The run of %s is lost: %s", key, loss.because)
            standing.fail(time.monotonic(), f"The run was lost: {loss.because}")
        claim = standing.run.claim if standing and standing.run else None
        if not claim:
            self._term.dispatcher.release(key)
        return claim is not None

    def _standing(self, key: Key, obj: Watched | None) -> Standing | None:
        inherited = key in self._inherited
        self._inherited.discard(key)
        if not obj or not (obj.selected or (obj.deleting and obj.has_finalizer)):
            self.standings.pop(key, None)
            self.poked.discard(key)
            return None
        standing = self.standings.get(key)
        if not standing or standing.uid != obj.uid:
            standing = self.standings[key] = Standing(obj.uid)
            never_run = obj.watch.manage_status and not conditions_of(obj.raw)
            # The run that every object gets from a new leader is routine, and must not hold up edits.
            if inherited and not (obj.deleting or never_run):
                standing.seen, standing.again_at = obj.fingerprint, time.monotonic()
        return standing

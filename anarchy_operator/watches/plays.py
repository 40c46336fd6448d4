"""The dispatcher's source for watches: what is written as a run starts and as it ends."""

import logging
import time
from collections.abc import Mapping

from anarchy_operator.kube.errors import KubeError
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.work import Start
from anarchy_operator.protocol import Attempt, WatchAssignment, WatchPlay
from anarchy_operator.resources.claim import Claim
from anarchy_operator.resources.durations import parse_duration
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import as_mapping
from anarchy_operator.settings import MAX_VERBOSITY, Settings
from anarchy_operator.watches.config import GVK
from anarchy_operator.watches.dependents import Dependents
from anarchy_operator.watches.objects import Key, Watched
from anarchy_operator.watches.reconciler import Reconciler
from anarchy_operator.watches.schedule import Schedule
from anarchy_operator.watches.writes import will_pass

log = logging.getLogger(__name__)

_LAUNCH_FAILED = "Unable to run reconciliation"


class WatchPlays:
    def __init__(
        self, reconciler: Reconciler, dependents: Dependents, term: Term, settings: Settings
    ) -> None:
        self._reconciler = reconciler
        self._dependents = dependents
        self._term = term
        self._settings = settings
        self._verbosities: Mapping[GVK, int] = {
            gvk: settings.verbosity_of(gvk.kind, gvk.group) for gvk in reconciler.kinds
        }

    def start(self, key: Key, claim: Claim, attempt: Attempt) -> Start | None:
        reconciler = self._reconciler
        with reconciler.queue.exclusive(key):
            schedule, cached = reconciler.schedules.get(key), reconciler.kinds[key.gvk].cached(key)
            if not (schedule and schedule.due_since and cached):
                return None
            was_poked = key in reconciler.poked
            reconciler.poked.discard(key)
            try:
                obj = reconciler.writes.start(key, schedule.uid)
            except KubeError as error:
                log.warning("Cannot start a run of %s: %s", key, error)
                schedule.take_triggers(cached.fingerprint)
                schedule.fail(time.monotonic(), str(error))
                return None
            if not obj or obj.why_skipped or obj.period_problem:
                if was_poked:
                    reconciler.poked.add(key)
                return None
            schedule.take_triggers(obj.fingerprint)
            schedule.attempt, schedule.finalizes = claim.attempt, obj.deleting
            return Start(
                WatchAssignment(
                    run={"metadata": {"name": claim.run}}, attempt=attempt, watch=self._play(obj)
                ),
                (),
            )

    def finish(self, key: Key, claim: Claim, result: Json) -> Json:
        with self._reconciler.queue.exclusive(key):
            schedule = self._reconciler.schedules.get(key)
            if not (schedule and schedule.attempt == claim.attempt):
                return result
            try:
                self._conclude(key, schedule, result)
            except KubeError as error:
                if will_pass(error):
                    raise  # The runner brings the result again.
                log.warning("Cannot record the run of %s: %s", key, error)
                self._reconciler.fail(key, schedule, f"Unable to record the run: {error}")
            return result

    def why_stop(self, key: Key, claim: Claim) -> str | None:
        return None

    def wake(self, key: Key) -> None:
        self._reconciler.queue.add(key)

    def _play(self, obj: Watched) -> WatchPlay:
        watch, settings = obj.watch, self._settings
        finalizer = watch.finalizer if obj.deleting else None
        content = (finalizer and finalizer.content) or watch.content
        follows = watch.watch_dependent_resources and settings.watches_inject_owner_ref
        return WatchPlay(
            term=self._term.id,
            object=obj.raw,
            type=content.type,
            path=str(content.path),
            vars=watch.vars | (finalizer.vars if finalizer else {}),
            snakeCase=watch.snake_case_parameters,
            markUnsafe=watch.mark_unsafe or settings.watches_mark_unsafe,
            maxArtifacts=obj.number("max-runner-artifacts", max(0, watch.max_runner_artifacts)),
            verbosity=min(obj.number("verbosity", self._verbosities[watch.gvk]), MAX_VERBOSITY),
            arguments=settings.watches_ansible_args,
            logEvents=settings.watches_log_events,
            debugLogs=settings.ansible_debug_logs,
            injectOwner=settings.watches_inject_owner_ref,
            knownDependents=self._dependents.known(watch.gvk) if follows else None,
        )

    def _conclude(self, key: Key, schedule: Schedule, result: Json) -> None:
        record, message = as_mapping(result.get("ansibleRun")), result.get("statusMessage", "")
        totals = as_mapping(record.get("ansibleResult"))
        writes = self._reconciler.writes
        if result["status"] == "lost":
            return self._reconciler.fail(key, schedule, f"The run was lost: {message}")
        if not totals:
            writes.failure(key, schedule.uid, _LAUNCH_FAILED, {}, always=True)
            return schedule.fail(time.monotonic(), message)
        if result["status"] != "successful":
            return self._reconciler.fail(key, schedule, message, totals)
        try:
            again = parse_duration(record["requeueAfter"]) if "requeueAfter" in record else None
        except ValueError as error:
            return self._reconciler.fail(
                key, schedule, f"Unable to parse the period of requeue_after: {error}", totals
            )
        if again is None:
            if schedule.finalizes:
                writes.finalizer(key, schedule.uid, wanted=False)
            writes.success(key, schedule.uid, totals)
        return schedule.succeed(time.monotonic(), again)

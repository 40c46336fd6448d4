"""The dispatcher's source for watches: what is written as a run starts and as it ends."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress

from anarchy_operator.kube.errors import KubeError
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.work import Hold, LiveLog, Start
from anarchy_operator.protocol import Attempt, WatchAssignment, WatchPlay
from anarchy_operator.resources.claim import Claim
from anarchy_operator.resources.durations import parse_duration
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import as_count, as_mapping
from anarchy_operator.settings import MAX_VERBOSITY, Settings
from anarchy_operator.watches import conditions
from anarchy_operator.watches.config import GVK
from anarchy_operator.watches.dependents import Dependents
from anarchy_operator.watches.metrics import WatchMetrics
from anarchy_operator.watches.objects import Watched
from anarchy_operator.watches.reconciler import Reconciler
from anarchy_operator.watches.standing import Key, Run, Standing

log = logging.getLogger(__name__)

_LAUNCH_FAILED = "Unable to run reconciliation"
# Of the objects that ran last, the end of the output is kept. The artifacts have the rest.
_KEPT_OUTPUTS = 256
_KEPT_LENGTH = 32 * 1024


class Plays:
    def __init__(
        self,
        reconciler: Reconciler,
        dependents: Dependents,
        term: Term,
        term_id: str,
        settings: Settings,
        metrics: WatchMetrics,
    ) -> None:
        self._reconciler = reconciler
        self._dependents = dependents
        self._term = term
        self._term_id = term_id
        self._settings = settings
        self._metrics = metrics
        self._verbosities: Mapping[GVK, int] = {
            gvk: settings.verbosity_of(gvk.kind, gvk.group) for gvk in reconciler.kinds
        }
        self._outputs_lock = threading.Lock()
        self._outputs: OrderedDict[str, LiveLog] = OrderedDict()

    def start(self, key: Key, claim: Claim, attempt: Attempt) -> Start | None:
        reconciler = self._reconciler
        with reconciler.queue.exclusive(key):
            standing, cached = reconciler.standings.get(key), reconciler.kinds[key.gvk].cached(key)
            if not (standing and standing.due_since and cached):
                return None
            was_poked = key in reconciler.poked
            reconciler.poked.discard(key)
            try:
                obj = self._open(key, standing.uid)
            except KubeError as error:
                log.warning("Cannot start a run of %s: %s", key, error)
                standing.take_triggers(cached.fingerprint)
                standing.fail(time.monotonic(), str(error))
                return None
            if not obj or obj.why_skipped or obj.period_problem:
                if was_poked:
                    reconciler.poked.add(key)
                return None
            standing.take_triggers(obj.fingerprint)
            standing.run = Run(claim, time.monotonic(), finalizes=obj.deleting)
            with self._outputs_lock:
                self._outputs.pop(standing.uid, None)
            return Start(
                WatchAssignment(
                    run={"metadata": {"name": claim.run}}, attempt=attempt, watch=self._play(obj)
                ),
                (),
            )

    def finish(self, key: Key, claim: Claim, result: Json) -> Json:
        with self._reconciler.queue.exclusive(key):
            standing = self._reconciler.standings.get(key)
            if not (standing and (run := standing.run) and run.claim.attempt == claim.attempt):
                return result
            output = self._whole_output(key, claim, result)
            try:
                self._conclude(key, standing, run, result)
            except KubeError as error:
                # A 500 can last, as from a webhook that is down, and waiting for it would take up a slot.
                if error.is_transient and error.status != 500:
                    raise  # The runner brings the result again.
                log.warning("Cannot record the run of %s: %s", key, error)
                standing.fail(time.monotonic(), str(error))
                self._show_refusal(key, standing.uid, error)
            self._keep(standing, *output)
            self._metrics.time_run(key.gvk, time.monotonic() - run.started)
            return result

    def why_stop(self, key: Key, claim: Claim) -> str | None:
        return None

    def wake(self, key: Key) -> None:
        self._reconciler.queue.add(key)

    def output(self, key: Key, offset: int) -> tuple[str, int, bool]:
        standing = self._reconciler.standings.get(key)
        if not standing:
            return "", offset, False
        run, printed = standing.run, standing.printed
        if run and (hold := self._hold(key, run.claim)):
            text, end = hold.log.read(max(0, offset - printed))
            return text, printed + end, True
        with self._outputs_lock:
            last = self._outputs.get(standing.uid)
        return last.read(offset)[0] if last else "", printed, False

    def _open(self, key: Key, uid: str) -> Watched | None:
        """Add the finalizer and mark the start. Returns the object as it is now."""
        kind = self._reconciler.kinds[key.gvk]
        finalizer, cached = kind.watch.finalizer, kind.cached(key)

        def add_finalizer(obj: Watched) -> Json | None:
            if not finalizer or obj.has_finalizer or obj.why_skipped:
                return None
            return {"metadata": obj.metadata | {"finalizers": [*obj.finalizers, finalizer.name]}}

        self._term.ensure_leading()
        if not kind.watch.manage_status:
            return kind.rewrite(key, uid, add_finalizer)
        if cached and add_finalizer(cached):
            kind.rewrite(key, uid, add_finalizer)
        return self._reconciler.write_status(key, uid, conditions.started, unless_skipped=True)

    def _play(self, obj: Watched) -> WatchPlay:
        watch, settings = obj.watch, self._settings
        finalizer = watch.finalizer if obj.deleting else None
        content = (finalizer and finalizer.content) or watch.content
        follows = watch.watch_dependent_resources and settings.watches_inject_owner_ref
        return WatchPlay(
            term=self._term_id,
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

    def _conclude(self, key: Key, standing: Standing, run: Run, result: Json) -> None:
        record, message = as_mapping(result.get("ansibleRun")), result.get("statusMessage", "")
        totals = as_mapping(record.get("ansibleResult"))
        if result["status"] == "lost":
            return standing.fail(time.monotonic(), message)
        if not totals:
            self._reconciler.report_host_error(key, standing.uid, _LAUNCH_FAILED)
            return standing.fail(time.monotonic(), message)
        if result["status"] == "successful" and "requeueAfter" in record:
            try:
                return standing.succeed(time.monotonic(), parse_duration(record["requeueAfter"]))
            except ValueError as error:
                message = f"Unable to parse the period of requeue_after: {error}"
        elif result["status"] == "successful":
            if run.finalizes:
                self._release(key, standing.uid)
            self._close(
                key, standing.uid, "succeeded", lambda old, now: conditions.succeeded(old, now, totals)
            )
            return standing.succeed(time.monotonic())
        self._close(
            key, standing.uid, "failed", lambda old, now: conditions.failed(old, now, message, totals)
        )
        return standing.fail(time.monotonic(), message)

    def _show_refusal(self, key: Key, uid: str, error: KubeError) -> None:
        """Otherwise the object would say Running. Its status may well be writable when the rest is not."""
        message = f"Unable to record the run: {error}"
        with suppress(KubeError):
            self._close(key, uid, "failed", lambda old, now: conditions.could_not_run(old, now, message))

    def _close(self, key: Key, uid: str, outcome: str, transition: conditions.Transition) -> None:
        if self._reconciler.kinds[key.gvk].watch.manage_status:
            self._reconciler.write_status(key, uid, transition)
            self._metrics.count_result(key.gvk, outcome)

    def _release(self, key: Key, uid: str) -> None:
        def remove_finalizer(obj: Watched) -> Json | None:
            own = obj.watch.finalizer and obj.watch.finalizer.name
            others = [name for name in obj.finalizers if name != own]
            return {"metadata": obj.metadata | {"finalizers": others}} if obj.has_finalizer else None

        self._term.ensure_leading()
        self._reconciler.kinds[key.gvk].rewrite(key, uid, remove_finalizer)

    def _hold(self, key: Key, claim: Claim) -> Hold | None:
        return self._term.dispatcher.find(claim.slot.pod, lambda hold: hold.key == key)

    def _whole_output(self, key: Key, claim: Claim, result: Json) -> tuple[str, int]:
        """The end of the output, and its whole length."""
        tail, hold = result.get("output", ""), self._hold(key, claim)
        length = as_count(as_mapping(result.get("ansibleRun")).get("outputLength")) or 0
        return tail[-_KEPT_LENGTH:], max(length, len(tail), hold.log.read()[1] if hold else 0)

    def _keep(self, standing: Standing, tail: str, length: int) -> None:
        kept = LiveLog()
        kept.append(tail, standing.printed + length - len(tail))
        with self._outputs_lock:
            standing.printed += length
            self._outputs[standing.uid] = kept
            if len(self._outputs) > _KEPT_OUTPUTS:
                self._outputs.popitem(last=False)

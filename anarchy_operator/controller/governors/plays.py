"""A subject's play, from the operator's side: its claim, its calls and its result."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from anarchy_operator.controller.errors import Refusal
from anarchy_operator.controller.governors.assignment import assignment, read_layers, strings_to_mask
from anarchy_operator.controller.governors.caches import Caches
from anarchy_operator.controller.governors.callback_urls import CallbackUrls
from anarchy_operator.controller.governors.reconciler import Reconciler
from anarchy_operator.controller.governors.turn import SubjectGone, Turn
from anarchy_operator.controller.governors.var_secrets import SecretReader, SecretRefused
from anarchy_operator.controller.settings import Settings
from anarchy_operator.controller.writer import Stale
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import Invalid, KubeError
from anarchy_operator.kube.events import EventRecorder
from anarchy_operator.lifecycle.attempts import end_attempt, label_as_running
from anarchy_operator.lifecycle.decide import decide, is_governed
from anarchy_operator.lifecycle.queue import ready_run
from anarchy_operator.lifecycle.scheduling import ScheduleCall, schedule, scheduled_action
from anarchy_operator.lifecycle.state import State
from anarchy_operator.lifecycle.steps import Reread, Step, step
from anarchy_operator.lifecycle.subject_update import SubjectUpdate, update_spec, update_status
from anarchy_operator.lifecycle.summary import claim_run
from anarchy_operator.protocol import Assignment, Attempt
from anarchy_operator.resources.claim import Claim
from anarchy_operator.resources.conditions import shorten
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.masking import Masker
from anarchy_operator.resources.run import Run
from anarchy_operator.resources.trimming import trim_result

log = logging.getLogger(__name__)


@dataclass
class _Courtesy:
    """What our own runner does for itself, and we do for runners that know only v0.25's protocol."""

    attempt: str
    masker: Masker | None = None
    calls: Counter[str | None] = field(default_factory=Counter)


class Plays:
    def __init__(
        self,
        reconciler: Reconciler,
        client: KubeClient,
        caches: Caches,
        events: EventRecorder,
        settings: Settings,
    ) -> None:
        self._reconciler = reconciler
        self._client = client
        self._caches = caches
        self._events = events
        self._open_namespaces = settings.var_secret_namespaces
        self._callback_urls = CallbackUrls(client, settings, client.namespace)
        self._courtesies: dict[str, _Courtesy] = {}

    def wake(self, key: str) -> None:
        self._reconciler.wake(key)

    def why_stop(self, key: str, claim: Claim) -> str | None:
        run = self._caches.run(claim.run)
        killed = run and run.canceled and run.domain.kill_annotation in run.annotations
        return "the run was canceled and its play killed" if killed else None

    def start(self, key: str, claim: Claim, attempt: Attempt) -> Assignment | None:
        with suppress(SubjectGone), self._reconciler.exclusive(key) as turn:
            while True:
                state = turn.settle()
                run = ready_run(state) if is_governed(state) else None
                if not run or run.uid != claim.run_uid:
                    break
                with suppress(Stale):
                    return self._claim(turn, state, run, claim, attempt)
                turn.check_time()
        return None

    def _claim(self, turn: Turn, state: State, run: Run, claim: Claim, attempt: Attempt) -> Assignment | None:
        subject = state.subject
        reader = SecretReader(self._client, subject.namespace, self._open_namespaces)
        try:
            layers = read_layers(reader, state, run)
        except SecretRefused as refusal:
            turn.write(claim_run(state, claim))
            self._store(turn, claim, {"rc": 1, "status": "failed", "statusMessage": str(refusal)})
            return None
        callback_url = self._callback_urls.of(run.action_name) if run.action_name else ""
        turn.write(claim_run(state, claim))
        whole = self._label(turn, run, claim)
        if not whole:
            self._store(turn, claim, {"status": "lost", "statusMessage": "it changed while being claimed"})
            return None
        log.info("pod %s plays run %s", claim.slot.pod, run.name, extra={"subject": subject.name})
        for secret in reader.missing:
            message = f"var secret {secret} does not exist; run {run.name} plays without it"
            log.warning(message, extra={"subject": subject.name})
            self._events.emit(subject.raw, "SecretNotFound", message, warning=True)
        if not claim.slot.heartbeats:
            action = state.action_of(run)
            masker = Masker([*strings_to_mask(layers), action.callback_token if action else ""])
            self._courtesies[subject.name] = _Courtesy(claim.attempt, masker)
        return assignment(state, whole, layers, attempt, callback_url)

    def _label(self, turn: Turn, run: Run, claim: Claim) -> Run | None:
        """The answer to this write is the whole run, of which the cache has only a part."""
        edit = label_as_running(run, claim)
        try:
            return Run(run.domain, turn.write(edit)) if edit else None
        except Stale:
            return None

    def finish(self, key: str, claim: Claim, result: Json) -> None:
        masker = self._courtesy(key, claim).masker
        result = trim_result(masker.result(result) if masker else result)
        with suppress(SubjectGone), self._reconciler.exclusive(key) as turn:
            try:
                self._store(turn, claim, result)
            except KubeError as error:
                if not (isinstance(error, Invalid) or "too large" in str(error)):
                    raise
                self._store(turn, claim, _storable(result, error))
        self._courtesies.pop(key, None)

    def _store(self, turn: Turn, claim: Claim, result: Json) -> None:
        def store(state: State) -> Step | None:
            if not state.playing or state.playing.attempt != claim.attempt:
                return None
            absence = (
                None if state.claimed_run else state.unconfirmed(Reread(state.domain.runs.name, claim.run))
            )
            return step(f"checking that run {claim.run} is gone", absence) or end_attempt(state, result)

        turn.settle(store)

    def update_subject(self, key: str, claim: Claim, update: SubjectUpdate) -> Json:
        with self._call(key, claim) as turn:
            # The status first: whoever acts on a new state var expects the details to be there.
            turn.commit(lambda state: update_status(state, update), after=_catch_up)
            turn.commit(lambda state: update_spec(state, update), after=_catch_up)
            return turn.state().subject.raw

    def schedule_action(self, key: str, claim: Claim, call: ScheduleCall) -> Json | None:
        with self._call(key, claim) as turn:
            if not turn.state().known_governor:
                raise Refusal(f"the governor of subject {key} no longer exists")
            action = scheduled_action(turn.settle(lambda state: schedule(state, call)), call)
            return action.raw if action else None

    def count_call(self, key: str, claim: Claim, action_type: str | None) -> int:
        calls = self._courtesy(key, claim).calls
        calls[action_type] += 1
        self._courtesies.setdefault(key, _Courtesy(claim.attempt, calls=calls))
        return calls[action_type]

    def _courtesy(self, key: str, claim: Claim) -> _Courtesy:
        found = self._courtesies.get(key)
        if found and found.attempt != claim.attempt:
            del self._courtesies[key]
        return self._courtesies.get(key) or _Courtesy(claim.attempt)

    @contextmanager
    def _call(self, key: str, claim: Claim) -> Iterator[Turn]:
        try:
            with self._reconciler.exclusive(key) as turn:
                playing = turn.state().playing
                if not playing or playing.attempt != claim.attempt:
                    raise Refusal(f"run {claim.run} is no longer this play's")
                yield turn
        except SubjectGone:
            raise Refusal(f"subject {key} no longer exists") from None


def _catch_up(state: State) -> Step | None:
    """Earlier changes fire before a play's own. None fires during a deletion, whose backlog can wait."""
    return None if state.subject.deleting else decide(state)


def _storable(result: Json, error: KubeError) -> Json:
    """The log goes first. If the directives do not fit either, the run cannot have done what it meant to."""
    if "ansibleRun" in result and not result.get("continueAction", {}).get("vars"):
        return {key: value for key, value in result.items() if key not in ("ansibleRun", "output")}
    return {"rc": 1, "status": "failed", "statusMessage": shorten(f"its result cannot be stored: {error}")}

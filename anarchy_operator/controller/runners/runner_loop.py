"""Keeps each AnarchyRunner's token and status."""

from collections import Counter
from contextlib import suppress

from anarchy_operator.controller.dispatch.work import Hold, Observer
from anarchy_operator.controller.runners.directory import DEFAULT_RUNNER, RunnerDirectory
from anarchy_operator.controller.runners.tokens import ensure_default_runner, ensure_token
from anarchy_operator.controller.settings import Settings
from anarchy_operator.controller.term import Term
from anarchy_operator.controller.writer import Stale, Writer
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.lifecycle.steps import edit_metadata, edit_status
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import View

# Status follows the runs this much later, so that a burst of them costs few writes.
_STATUS_DELAY = 3.0
_LISTED_AT_MOST = 100


class RunnerLoop(Observer):
    def __init__(
        self, client: KubeClient, settings: Settings, directory: RunnerDirectory, term: Term
    ) -> None:
        self._client = client
        self._settings = settings
        self._directory = directory
        self._term = term
        self._writer = Writer(client, directory.informers, term)
        self._queue: WorkQueue[str] = WorkQueue()
        self._run_counts: Counter[str] = Counter()
        self._failure_counts: Counter[str] = Counter()

    def start(self) -> None:
        self._term.follow(self._directory.runners, self._on_runner)
        self._term.follow(self._directory.secrets, self._on_labelled)
        self._term.follow(self._directory.pods, self._on_labelled)
        self._term.dispatcher.observers.append(self)
        for name in (DEFAULT_RUNNER, *self._names()):
            self._queue.add(name)
        self._term.loops.consume("runners", self._queue, self._reconcile)

    def changed(self) -> None:
        for name in self._names():
            self._queue.add_after(name, _STATUS_DELAY)

    def ended(self, hold: Hold, status: str) -> None:
        pod = hold.claim.slot.pod
        self._run_counts[pod] += 1
        self._failure_counts[pod] = 0 if status == "successful" else self._failure_counts[pod] + 1

    def _names(self) -> list[str]:
        return [runner["metadata"]["name"] for runner in self._directory.runners.all()]

    def _reconcile(self, name: str) -> None:
        directory = self._directory
        self._term.ensure_leading()
        if name == DEFAULT_RUNNER:
            ensure_default_runner(self._client, directory)
        raw = directory.runners.get(name)
        if not raw or (runner := View(directory.domain, raw)).ignored:
            return
        finalizers = [each for each in runner.finalizers if each != directory.domain.legacy_finalizer]
        if not runner.deleting:
            ensure_token(self._client, directory, runner)
        if edit := edit_metadata(runner, finalizers=finalizers) or edit_status(runner, self._status(name)):
            with suppress(Stale):
                self._writer.write(edit)

    def _status(self, name: str) -> Json:
        dispatcher = self._term.dispatcher
        is_local = self._settings.anarchy_running_all_in_one and name == DEFAULT_RUNNER
        pods = sorted(pod["metadata"]["name"] for pod in self._directory.pods.by_index("runner", name))
        held = {hold.claim.slot.pod: {"run": {"name": hold.claim.run}} for hold in dispatcher.holds()}
        offers = [
            offer
            for group, offers in dispatcher.pending().items()
            if is_local or group.pool in (None, name)
            for offer in offers
        ]
        offers.sort(key=lambda offer: offer.since)
        return {
            "pods": [
                {
                    "name": pod,
                    "runCount": self._run_counts[pod],
                    "consecutiveFailureCount": self._failure_counts[pod],
                }
                | held.get(pod, {})
                for pod in [self._settings.own_name] * is_local + pods
            ],
            "pendingRuns": [{"name": offer.run} for offer in offers[:_LISTED_AT_MOST]],
        }

    def _on_runner(self, old: Json | None, new: Json | None) -> None:
        self._queue.add((new or old or {})["metadata"]["name"])

    def _on_labelled(self, old: Json | None, new: Json | None) -> None:
        self._queue.add((new or old or {})["metadata"]["labels"][self._directory.domain.runner_label])

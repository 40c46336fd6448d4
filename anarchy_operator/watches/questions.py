"""Answers the CLI through the watched object itself.

Under `ansible-operator run` nothing outside the pod can reach the API. So the CLI puts its question into an
annotation, the leader replaces it with the answer, and the CLI removes that. It takes no port, and the
cluster's RBAC decides who may ask.
"""

import logging
import time
from collections.abc import Callable, Mapping
from urllib.parse import parse_qsl

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import Conflict, Forbidden, Invalid, NotFound
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.plays.term import Term
from anarchy_operator.watches.config import GVK
from anarchy_operator.watches.kinds import WatchedKind
from anarchy_operator.watches.objects import Key, Watched
from anarchy_operator.watches.report import QUESTION_MANAGER, Answer, encode_answer, is_answer

log = logging.getLogger(__name__)

# An answer that is still there after this long has been left behind by its asker.
_ANSWER_SECONDS = 60.0
# Another operator may have the object, and know more about it.
_UNSELECTED_DELAY = 1.0
_MOST_AT_ONCE = 4


class Questions:
    def __init__(
        self,
        client: KubeClient,
        kinds: Mapping[GVK, WatchedKind],
        term: Term,
        answer: Callable[[Key, Mapping[str, str]], Answer],
    ) -> None:
        """A question is a query string, as for `GET /logs/watched`. Without `offset` it gets no output."""
        self._client = client
        self._kinds = kinds
        self._term = term
        self._answer = answer
        self._queue: WorkQueue[Key] = WorkQueue()
        self._first_seen: dict[Key, dict[str, float]] = {}

    def start(self) -> None:
        for kind in self._kinds.values():
            for obj in kind.all():
                self.look_at(kind.key_of(obj.raw), obj)
        self._term.loops.consume("questions", self._queue, self._tend)

    def look_at(self, key: Key, obj: Watched) -> None:
        if obj.questions:
            self._queue.add_after(key, 0 if obj.selected else _UNSELECTED_DELAY)

    def _tend(self, key: Key) -> float | None:
        obj, now = self._kinds[key.gvk].cached(key), time.monotonic()
        earlier = self._first_seen.pop(key, {})
        if not (obj and obj.questions):
            return None
        seen = self._first_seen[key] = {name: earlier.get(name, now) for name in obj.questions}
        unanswered = [name for name, value in obj.questions.items() if not is_answer(value)][:_MOST_AT_ONCE]
        changes: dict[str, str | None] = {}
        for name in unanswered:
            query = dict(parse_qsl(obj.questions[name]))
            changes[name] = encode_answer(self._answer(key, query))
        changes |= {name: None for name, since in seen.items() if now >= since + _ANSWER_SECONDS}
        if changes:
            self._annotate(key, obj, changes)
        return _ANSWER_SECONDS

    def _annotate(self, key: Key, obj: Watched, changes: dict[str, str | None]) -> None:
        if not (informer := self._kinds[key.gvk].informer(key)):
            return
        self._term.ensure_leading()
        patch = {"metadata": {"uid": obj.uid, "annotations": changes}}
        try:
            stored = self._client.merge_patch(
                informer.kind, key.namespace, key.name, patch, field_manager=QUESTION_MANAGER
            )
        except (Conflict, Forbidden, Invalid, NotFound) as error:
            log.warning("Cannot answer a question about %s: %s", key, error)
        else:
            informer.record(stored)

"""One watch's objects: the caches that every replica keeps, and the leader's writes."""

import logging
import threading
from collections.abc import Callable, Iterable

from anarchy_operator.kube.backoff import backoff
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.discovery import describe_kind
from anarchy_operator.kube.errors import Conflict, KubeError, NotFound
from anarchy_operator.kube.informer import Informer
from anarchy_operator.kube.loops import LoopContext, Loops
from anarchy_operator.resources.domain import Domain
from anarchy_operator.resources.kinds import Json, Kind
from anarchy_operator.watches.config import Watch
from anarchy_operator.watches.objects import Watched
from anarchy_operator.watches.standing import Key

log = logging.getLogger(__name__)

_LONGEST_DISCOVERY_PAUSE = 5.0
_WRITE_ATTEMPTS = 8


class WatchedKind:
    def __init__(self, client: KubeClient, domain: Domain, watch: Watch, namespaces: Iterable[str]) -> None:
        self.watch = watch
        # None until the cluster serves it.
        self.kind: Kind | None = None
        self.looked_up = threading.Event()
        # By namespace, or under None for all of them.
        self.informers: dict[str | None, Informer] = {}
        self._client = client
        self._domain = domain
        self._namespaces = sorted(namespaces)

    def start(self, loops: Loops, on_change: Callable[[Key, Json | None], object]) -> None:
        def changed(old: Json | None, new: Json | None) -> None:
            on_change(self.key_of(new or old or {}), new)

        def begin(loop: LoopContext) -> None:
            if kind := self._await_kind(loop):
                scopes: list[str | None] = [*self._namespaces] if kind.namespaced else []
                self.informers = {scope: Informer(self._client, kind, scope) for scope in scopes or [None]}
                self.kind = kind
                for informer in self.informers.values():
                    informer.subscribe(changed)
                    informer.start(loops)
                self.looked_up.set()

        loops.start(f"find-{self.watch.gvk.kind.lower()}", begin)

    def key_of(self, obj: Json) -> Key:
        return Key(self.watch.gvk, obj["metadata"].get("namespace", ""), obj["metadata"]["name"])

    def informer(self, key: Key) -> Informer | None:
        return self.informers.get(None) or self.informers.get(key.namespace)

    def all(self) -> list[Watched]:
        return [self._view(raw) for informer in self.informers.values() for raw in informer.all()]

    def cached(self, key: Key) -> Watched | None:
        informer = self.informer(key)
        raw = informer.get(key.name, key.namespace) if informer else None
        return self._view(raw) if raw else None

    def rewrite(
        self, key: Key, uid: str, change: Callable[[Watched], Json | None], subresource: str | None = None
    ) -> Watched | None:
        """Replace the keys that `change` returns for the current object. Returns it, or None if it is gone.

        The first try starts from the cache: a conditional write that succeeds proves it was current.
        It is a PUT, since Operator SDK's roles need not allow more.
        """
        informer = self.informer(key)
        raw = informer.get(key.name, key.namespace) if informer else None
        for attempt in range(_WRITE_ATTEMPTS):
            if not informer or not raw or raw["metadata"]["uid"] != uid:
                return None
            changes, not_found = change(self._view(raw)), False
            if changes:
                try:
                    written = self._client.replace(informer.kind, raw | changes, subresource=subresource)
                except (Conflict, NotFound) as error:
                    not_found = isinstance(error, NotFound)
                else:
                    informer.record(written)
                    return self._view(written)
            elif attempt:
                return self._view(raw)
            raw = informer.refresh(key.name, key.namespace)
            if not_found and raw and raw["metadata"]["uid"] == uid:
                raise NotFound(
                    f"{informer.kind.resource} has no {subresource} subresource; "
                    "add it to the CRD, or set manageStatus: false",
                    404,
                )
        raise Conflict(f"{key} keeps changing", 409)

    def _view(self, raw: Json) -> Watched:
        return Watched(self._domain, self.watch, raw)

    def _await_kind(self, loop: LoopContext) -> Kind | None:
        """Asks again and again, since watching CRDs would take a permission that projects do not grant."""
        gvk, misses = self.watch.gvk, 0
        while True:
            problem = "its CustomResourceDefinition is not installed"
            try:
                with loop.working():
                    served = describe_kind(self._client.until(loop.stopping), *gvk)
            except KubeError as error:
                served, problem = None, str(error)
            if served:
                log.info("Watching %s in %s", gvk, ", ".join(self._namespaces) or "all namespaces")
                return served.kind
            if not misses:
                log.warning("Waiting to watch %s: %s", gvk, problem)
                self.looked_up.set()
            misses += 1
            if loop.stopping.wait(backoff(misses, 0.25, _LONGEST_DISCOVERY_PAUSE)):
                return None

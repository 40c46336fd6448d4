"""Watches the kinds that plays create, and wakes the owner of an object that changes or goes."""

import json
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.informer import Informer
from anarchy_operator.kube.loops import Loops
from anarchy_operator.protocol import OWNER_ANNOTATION, OWNER_MANAGER, OWNER_TYPE_ANNOTATION
from anarchy_operator.resources.kinds import Json, Kind
from anarchy_operator.watches.config import GVK
from anarchy_operator.watches.kinds import WatchedKind
from anarchy_operator.watches.objects import Key, digest

log = logging.getLogger(__name__)

# How long a play waits for the first list of a kind, so that no change of its own goes unseen.
_FIRST_LIST_SECONDS = 3.0


class Dependents:
    def __init__(
        self, client: KubeClient, namespaces: Collection[str], loops: Loops, poke: Callable[[Key], None]
    ) -> None:
        self._client = client
        self._namespaces = namespaces
        self._loops = loops
        self._poke = poke
        self._lock = threading.Lock()
        self._informers: dict[Kind, list[Informer]] = {}
        self._reported: dict[GVK, set[Kind]] = {}

    def known(self, owner: GVK) -> list[str]:
        with self._lock:
            return [f"{kind.api_version}/{kind.name}" for kind in self._reported.get(owner, ())]

    def follow(self, owner: WatchedKind, kind: Kind, namespace: str) -> None:
        """A play for `owner` has marked an object of this kind in this namespace."""
        if kind.namespaced and self._namespaces and namespace not in self._namespaces:
            return
        with self._lock:
            reported = self._reported.setdefault(owner.watch.gvk, set())
            informers = self._informers_for(kind) if self._is_followed(owner, kind) else []
            if informers and kind not in reported:
                log.info("Watching %s as dependents of %s", kind.resource, owner.watch.gvk)
                for informer in informers:
                    informer.subscribe(partial(self._on_change, owner))
            reported.add(kind)
        deadline = time.monotonic() + _FIRST_LIST_SECONDS
        for informer in informers:
            while not (informer.synced.wait(0.05) or informer.last_error or time.monotonic() > deadline):
                pass

    def _is_followed(self, owner: WatchedKind, kind: Kind) -> bool:
        watch = owner.watch
        if not watch.watch_dependent_resources or (kind.group, kind.version, kind.name) in watch.blacklist:
            return False
        by_reference = owner.kind is not None and not owner.kind.namespaced
        return kind.namespaced or (
            not self._namespaces and (by_reference or watch.watch_cluster_scoped_resources)
        )

    def _informers_for(self, kind: Kind) -> list[Informer]:
        if kind not in self._informers:
            scopes: list[str | None] = [*self._namespaces] or [None]
            self._informers[kind] = [
                Informer(self._client, kind, scope, transform=outline, keep_managed_fields=True)
                for scope in scopes
            ]
            for informer in self._informers[kind]:
                informer.start(self._loops)
        return self._informers[kind]

    def _on_change(self, owner: WatchedKind, old: Json | None, new: Json | None) -> None:
        if old and (not new or has_changed(old, new)):
            for key in {*_owners(owner, old), *_owners(owner, new or old)}:
                self._poke(key)


def outline(obj: Json) -> Json:
    """What is cached of a dependent: who owns it, and a digest of all that counts as a change."""
    metadata = obj["metadata"]
    annotations = metadata.get("annotations") or {}
    owners = [
        [reference["apiVersion"].rpartition("/")[0], reference["kind"], None, reference["name"]]
        for reference in metadata.get("ownerReferences") or ()
    ]
    if OWNER_ANNOTATION in annotations and OWNER_TYPE_ANNOTATION in annotations:
        kind, _, group = annotations[OWNER_TYPE_ANNOTATION].partition(".")
        namespace, _, name = annotations[OWNER_ANNOTATION].rpartition("/")
        owners.append([group, kind, namespace, name])
    kept = {
        "metadata": {
            key: metadata[key] for key in ("name", "namespace", "uid", "resourceVersion") if key in metadata
        }
    }
    if not owners:
        return kept
    managers = metadata.get("managedFields") or ()
    # Sorted, because the API server orders them by their times.
    fields = sorted(json.dumps(manager | {"time": None}, sort_keys=True) for manager in managers)
    content = obj | {
        "status": None,
        "metadata": metadata | {"resourceVersion": None, "managedFields": fields},
    }
    # Kubernetes records no manager for an object that was created empty.
    marked_late = not managers or any(manager.get("manager") == OWNER_MANAGER for manager in managers)
    return kept | {"owners": owners, "digest": digest(content), "markedLate": marked_late}


def has_changed(old: Json, new: Json) -> bool:
    """Between two outlines. The mark that follows a PUT or an apply is still part of the creation."""
    return old.get("digest") != new.get("digest") and bool(old.get("markedLate") or not new.get("markedLate"))


def _owners(owner: WatchedKind, dependent: Json) -> Iterator[Key]:
    gvk = owner.watch.gvk
    beside = dependent["metadata"].get("namespace", "") if owner.kind and owner.kind.namespaced else ""
    for group, kind, namespace, name in dependent.get("owners", ()):
        if (group, kind) == (gvk.group, gvk.kind):
            yield Key(gvk, beside if namespace is None else namespace, name)

"""The Leases that actions hold. An action is their holder, not a process, so they outlive a leader."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from anarchy_operator.controller.governors.caches import Caches
from anarchy_operator.controller.term import Term
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import AlreadyExists, Conflict, NotFound
from anarchy_operator.kube.lease_record import (
    LockRecord,
    Observation,
    claimed,
    holder_of,
    lease_name,
    observe,
    released,
)
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.lifecycle.admission import Applicant, lock_holder
from anarchy_operator.resources.kinds import LEASE, Json
from anarchy_operator.resources.times import utc_now

log = logging.getLogger(__name__)

# How long the operator may be down before someone else can take an action's lock.
_DURATION = 3600
_RENEW_AFTER = _DURATION / 4


class ActionLocks:
    """`mutex` is the admission's: nothing here may happen between a plan and its grant."""

    def __init__(
        self,
        client: KubeClient,
        caches: Caches,
        term: Term,
        mutex: "threading.RLock",
        is_granted: Callable[[str], bool],
        on_change: Callable[[], None],
    ) -> None:
        self._client = client
        self._caches = caches
        self._term = term
        self._mutex = mutex
        self._is_granted = is_granted
        self._on_change = on_change
        self._seen: dict[str, Observation] = {}
        self._holders: dict[str, str] = {}
        self._queue: WorkQueue[str] = WorkQueue()

    def start(self) -> None:
        self._term.follow(self._caches.locks, self._on_lease)
        for lease in self._caches.locks.all():
            self._queue.add(lease["metadata"]["name"])
        self._term.loops.consume("locks", self._queue, self._tend)

    def holder(self, lock: str) -> str | None:
        return self._holder(self._observe(lease_name(lock)))

    def acquire(self, applicant: Applicant) -> bool:
        """All of its locks or none. They must be free as far as we know."""
        data = {"action": applicant.action, "subject": applicant.subject}
        for lock in applicant.locks:
            if self.holder(lock) != applicant.holder and not self._claim(lock, applicant.holder, data):
                self.review(applicant.holder)
                return False
        return True

    def review(self, holder: str) -> None:
        for lease in self._caches.locks.by_index("holder", holder):
            self._queue.add(lease["metadata"]["name"])

    def _observe(self, name: str) -> Observation | None:
        seen = observe(self._seen.get(name), self._caches.locks.get(name), time.monotonic())
        if seen:
            self._seen[name] = seen
        return seen

    def _holder(self, seen: Observation | None) -> str | None:
        holder = holder_of(seen.lease) if seen else None
        return holder if seen and holder and (_is_action(holder) or seen.free_in(time.monotonic())) else None

    def _tend(self, name: str) -> float | None:
        with self._mutex:
            seen = self._observe(name)
            holder = self._holder(seen)
            if holder != self._holders.get(name):
                self._on_change()
            if not seen or not holder:
                self._seen.pop(name, None)
                self._holders.pop(name, None)
                return None
            self._holders[name] = holder
            if not _is_action(holder):
                return seen.free_in(time.monotonic())
            return self._keep_or_release(name, LockRecord.of(seen.lease), holder)

    def _keep_or_release(self, name: str, record: LockRecord, holder: str) -> float | None:
        lease = self._caches.locks.get(name)
        if not self._is_needed(holder):
            if lease:
                self._write(name, released(lease))
                log.info("Released lock %s of %s", record.name, holder)
            self._seen.pop(name, None)
            return 0
        age = (utc_now() - record.renewed).total_seconds() if lease and record.renewed else _RENEW_AFTER
        if age >= _RENEW_AFTER:
            self._claim(record.name, holder, record.data)
            return 0
        return _RENEW_AFTER - age

    def _is_needed(self, holder: str) -> bool:
        name = holder.split("/")[1]
        if not self._caches.action(name):
            self._caches.actions.refresh(name)
        action = self._caches.action(name)
        if not action or lock_holder(action) != holder or action.finished or action.deleting:
            return False
        return action.started or self._is_granted(holder)

    def _claim(self, lock: str, holder: str, data: Json) -> bool:
        name = lease_name(lock)
        body = claimed(
            self._caches.locks.get(name) or self._unheld(name),
            namespace=self._client.namespace,
            name=lock,
            holder=holder,
            duration=_DURATION,
            data=data,
            now=utc_now(),
        )
        return self._write(name, body)

    def _unheld(self, name: str) -> Json | None:
        """A Lease without our label is not in the cache. If it has a holder, creating ours will fail."""
        lease = self._client.get(LEASE, self._client.namespace, name)
        if lease and (seen := observe(self._seen.get(name), lease, time.monotonic())):
            self._seen[name] = seen
            self._queue.add(name)
            return None if self._holder(seen) else lease
        return None

    def _write(self, name: str, body: Json) -> bool:
        self._term.ensure_leading()
        send = self._client.replace if "resourceVersion" in body["metadata"] else self._client.create
        with suppress(AlreadyExists, Conflict, NotFound):
            self._caches.locks.record(send(LEASE, body))
            return True
        self._caches.locks.refresh(name)
        return False

    def _on_lease(self, old: Json | None, new: Json | None) -> None:
        self._queue.add((new or old or {})["metadata"]["name"])


def _is_action(holder: str) -> bool:
    return holder.startswith("action/") and holder.count("/") == 2

"""The Leases that actions hold. An action is their holder, not a process, so they outlive a leader."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from anarchy_operator.governors.caches import Caches
from anarchy_operator.governors.rules.admission import Applicant, lock_holder
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import AlreadyExists, Conflict, NotFound
from anarchy_operator.kube.lease_record import (
    LOCK_LABEL,
    LockRecord,
    Observation,
    claimed,
    holder_of,
    lease_name,
    observe,
    released,
)
from anarchy_operator.kube.workqueue import WorkQueue
from anarchy_operator.plays.term import Term
from anarchy_operator.resources.kinds import LEASE, Json
from anarchy_operator.resources.times import utc_now

log = logging.getLogger(__name__)

# How long the operator may be down before someone else can take an action's lock.
_DURATION = 3600
_RENEW_AFTER = _DURATION / 4
_WORKERS = 4


class ActionLocks:
    """Each Lease is written by one thread at a time, and no write holds up another Lease."""

    def __init__(
        self,
        client: KubeClient,
        caches: Caches,
        term: Term,
        is_granted: Callable[[str], bool],
        on_change: Callable[[], None],
    ) -> None:
        self._client = client
        self._caches = caches
        self._term = term
        self._is_granted = is_granted
        self._on_change = on_change
        self._seen: dict[str, Observation] = {}
        self._seen_lock = threading.RLock()
        self._queue: WorkQueue[str] = WorkQueue()

    def start(self) -> None:
        self._term.follow(self._caches.locks, self._on_lease)
        for lease in self._caches.locks.all():
            self._queue.add(lease["metadata"]["name"])
        self._term.loops.consume("locks", self._queue, self._tend, _WORKERS)

    def holder(self, lock: str) -> str | None:
        return self._holder(self._observe(lease_name(lock)))

    def acquire(self, applicant: Applicant) -> bool:
        """False if someone else has one of its locks. Those it took are released once its grant is gone."""
        return all(self._acquire(lock, applicant) for lock in applicant.locks)

    def _acquire(self, lock: str, applicant: Applicant) -> bool:
        with self._queue.exclusive(lease_name(lock)):
            # Read before it is judged: if it changes in between, the write fails.
            lease = self._caches.locks.get(lease_name(lock))
            if holder := self.holder(lock):
                return holder == applicant.holder
            return self._write(self._claimed(lease, lock, applicant.holder, _data(applicant)))

    def restore(self, applicant: Applicant) -> None:
        """Have the Leases of an action in progress made again, if they were deleted while nobody led."""
        for lock in applicant.locks:
            name = lease_name(lock)
            with self._seen_lock:
                if not self._observe(name):
                    lease = self._claimed(None, lock, applicant.holder, _data(applicant))
                    self._seen[name] = Observation(lease, 0)
                    self._queue.add(name)

    def review(self, holder: str) -> None:
        for lease in self._caches.locks.by_index("holder", holder):
            self._queue.add(lease["metadata"]["name"])

    def _observe(self, name: str) -> Observation | None:
        with self._seen_lock:
            seen = observe(self._seen.get(name), self._caches.locks.get(name), time.monotonic())
            if seen:
                self._seen[name] = seen
            return seen

    def _holder(self, seen: Observation | None) -> str | None:
        holder = holder_of(seen.lease) if seen else None
        return holder if seen and holder and (_is_action(holder) or seen.free_in(time.monotonic())) else None

    def _tend(self, name: str) -> float | None:
        with self._seen_lock:
            seen = self._observe(name)
            holder = self._holder(seen)
            # While an expired Lease is there, forgetting it would start its time afresh.
            if not holder and not self._caches.locks.get(name):
                self._seen.pop(name, None)
        if not seen or not holder:
            self._on_change()
            return None
        if _is_action(holder):
            return self._keep_or_release(LockRecord.of(seen.lease), holder)
        return seen.free_in(time.monotonic())

    def _keep_or_release(self, record: LockRecord, holder: str) -> float:
        lease = self._caches.locks.get(record.lease_name)
        if lease and holder_of(lease) != holder:
            return 0
        if not self._is_needed(holder):
            if not lease:
                with self._seen_lock:
                    del self._seen[record.lease_name]
            elif self._write(released(lease)):
                log.info("Released lock %s of %s", record.name, holder)
            return 0
        now = utc_now()
        if lease and record.renewed and (age := (now - record.renewed).total_seconds()) < _RENEW_AFTER:
            return _RENEW_AFTER - age
        self._write(self._claimed(lease, record.name, holder, record.data))
        return 0

    def _is_needed(self, holder: str) -> bool:
        # Asked first: a grant ends only after the action's status says that it has started.
        is_granted = self._is_granted(holder)
        name = holder.split("/")[1]
        if not self._caches.action(name):
            self._caches.actions.refresh(name)
        action = self._caches.action(name)
        if not action or lock_holder(action) != holder or action.finished or action.deleting:
            return False
        return action.started or is_granted

    def _claimed(self, lease: Json | None, lock: str, holder: str, data: Json) -> Json:
        namespace, now = self._client.namespace, utc_now()
        return claimed(
            lease, namespace=namespace, name=lock, holder=holder, duration=_DURATION, data=data, now=now
        )

    def _write(self, body: Json) -> bool:
        """If it fails, the cache has been brought up to date."""
        self._term.ensure_leading()
        client, locks, name = self._client, self._caches.locks, body["metadata"]["name"]
        exists = "resourceVersion" in body["metadata"]
        send, races = (client.replace, (Conflict, NotFound)) if exists else (client.create, (AlreadyExists,))
        with suppress(*races):
            locks.record(send(LEASE, body))
            return True
        live = locks.refresh(name)
        if live and LOCK_LABEL not in (live["metadata"].get("labels") or {}):
            # Another program made this Lease. With the label, the watch follows it too.
            label = {"metadata": {"labels": {LOCK_LABEL: "held"}}}
            locks.record(client.merge_patch(LEASE, client.namespace, name, label))
        return False

    def _on_lease(self, old: Json | None, new: Json | None) -> None:
        self._queue.add((new or old or {})["metadata"]["name"])
        if holder_of(old) != holder_of(new):
            self._on_change()


def _data(applicant: Applicant) -> Json:
    return {"action": applicant.action, "subject": applicant.subject}


def _is_action(holder: str) -> bool:
    return holder.startswith("action/") and holder.count("/") == 2

"""Named locks that a play holds from its start to its end. They are the Leases that `anarchy lock` takes."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.lease import LeaseLock, timing_for
from anarchy_operator.plays.target import Target
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.waits import WAITING_FOR_LOCK, Wait

# How often the first in line asks for a lock that someone outside this operator holds.
ASK_AGAIN_SECONDS = 1.0


@dataclass
class _Contender:
    leases: dict[str, LeaseLock]
    wake: Callable[[], None]
    # The lock that was taken when it last asked, and by whom.
    refusal: tuple[str, str] | None = None
    ask_at: float = 0.0


class PlayLocks:
    """Each lock has a line. A target joins all its lines at once, so they cannot deadlock or starve it.

    Calls for one key must not overlap.
    """

    def __init__(self, client: KubeClient, term: Term, duration: float) -> None:
        """A play ends within `duration` seconds of its leader's last renewal."""
        self._client = client
        self._term = term
        self._timing = timing_for(duration, duration / 15)
        self._mutex = threading.Lock()
        self._contenders: dict[Hashable, _Contender] = {}
        self._lines: dict[str, dict[Hashable, _Contender]] = {}
        term.loops.on_stop(self._abandon_all)

    def line_up(self, key: Hashable, target: Target, names: list[str], wake: Callable[[], None]) -> bool:
        """Returns whether it is time to `acquire`. `wake` is called when the target comes first in a line."""
        if key in self._contenders and sorted(self._contenders[key].leases) != sorted(names):
            self.leave(key)
        if not names:
            return True
        if key not in self._contenders:
            contender = _Contender({name: self._lease(name, target) for name in sorted(names)}, wake)
            with self._mutex:
                self._contenders[key] = contender
                for name in names:
                    self._lines.setdefault(name, {})[key] = contender
        return not self._ahead_of(key) and self._contenders[key].ask_at <= time.monotonic()

    def acquire(self, key: Hashable, names: list[str]) -> bool:
        """All of them or none. It must have lined up for them."""
        if not (contender := self._contenders.get(key)):
            return not names
        if sorted(names) != list(contender.leases) or self._ahead_of(key):
            return False
        for name, lease in contender.leases.items():
            if not lease.try_acquire():
                record = lease.current_record()
                contender.refusal = name, f"held by {record.holder if record else 'someone else'}"
                contender.ask_at = time.monotonic() + ASK_AGAIN_SECONDS
                for each in contender.leases.values():
                    each.release()
                return False
        contender.refusal = None
        return True

    def leave(self, key: Hashable) -> None:
        """Release its locks, or give up its place in their lines."""
        if not (contender := self._contenders.get(key)):
            return
        for lease in contender.leases.values():
            # The next leader may have taken the lock up again, under the same name.
            (lease.release if self._term.still_leads() else lease.abandon)()
        with self._mutex:
            del self._contenders[key]
            for name in contender.leases:
                del self._lines[name][key]
                if self._lines[name]:
                    next(iter(self._lines[name].values())).wake()
                else:
                    del self._lines[name]

    def obstacle(self, key: Hashable) -> tuple[str, Wait] | None:
        """The lock that it waits for, and why."""
        contender = self._contenders.get(key)
        found = contender and (self._ahead_of(key) or contender.refusal)
        return (found[0], Wait(WAITING_FOR_LOCK, "Waiting for lock {}, {}".format(*found))) if found else None

    def is_refused(self, key: Hashable) -> bool:
        """Whether it is first in line, and someone outside this operator has its lock."""
        contender = self._contenders.get(key)
        return bool(contender and contender.refusal)

    def why_lost(self, key: Hashable) -> str | None:
        contender = self._contenders.get(key)
        for lease in contender.leases.values() if contender else ():
            if lease.lost.is_set():
                return f"lock {lease.name} was lost: {lease.lost_because}"
        return None

    def _ahead_of(self, key: Hashable) -> tuple[str, str] | None:
        with self._mutex:
            contender = self._contenders.get(key)
            for name in contender.leases if contender else ():
                if (first := next(iter(self._lines[name].values()))) is not contender:
                    lease = first.leases[name]
                    return name, f"{'held by' if lease.held else 'behind'} {lease.holder}"
        return None

    def _lease(self, name: str, target: Target) -> LeaseLock:
        # The same under every leader, so that the next one need not wait for the lock to expire.
        holder = f"watch/{target.kind.lower()}/{target.name}/{target.uid[:8]}"
        data = {"kind": target.kind, "namespace": target.namespace, "name": target.name}
        return LeaseLock(self._client, self._client.namespace, name, holder=holder, data=data, **self._timing)

    def _abandon_all(self) -> None:
        """Their plays may go on for a while, so the locks are left to expire."""
        for contender in list(self._contenders.values()):
            for lease in contender.leases.values():
                lease.abandon()

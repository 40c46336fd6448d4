"""The leader's line to each runner that plays watches.

No claim on a watched object is stored, so a new leader cannot take over a play. It refuses the play's
next heartbeat, and starts nothing until every runner pod has said that such plays are over.
"""

import logging
import secrets
import threading
from collections.abc import Callable

from anarchy_operator.kube.loops import LoopContext
from anarchy_operator.plays.term import Term
from anarchy_operator.plays.watchdog import CLAIM_MARGIN
from anarchy_operator.pools.directory import RunnerDirectory
from anarchy_operator.resources.kinds import Json

log = logging.getLogger(__name__)


class RollCall:
    def __init__(self, term: Term, directory: RunnerDirectory, pool: str, claim_timeout: float) -> None:
        self.term_id = secrets.token_hex(8)
        self._term = term
        self._patience = claim_timeout * CLAIM_MARGIN
        self._changed = threading.Condition()
        self._removals = 0
        with self._changed:
            term.follow(directory.pods, self._on_pod)
            pods = directory.pods.by_index("runner", pool)
            self._unheard = {pod["metadata"]["name"] for pod in pods if _may_be_playing(pod)}

    def start(self, on_complete: Callable[[], None]) -> None:
        loops = self._term.loops

        def wait(_: LoopContext) -> None:
            with self._changed:
                self._changed.wait_for(lambda: not self._unheard or loops.stopping.is_set(), self._patience)
                if self._unheard and not loops.stopping.is_set():
                    log.warning("Going on with watches without word from %s", ", ".join(self.unheard))
                    self._unheard.clear()
            on_complete()

        loops.on_stop(self.note_removal)
        if self._unheard:
            log.info("Watches wait to hear that no earlier play goes on in %s", ", ".join(self.unheard))
            loops.start("roll-call", wait)

    @property
    def unheard(self) -> list[str]:
        with self._changed:
            return sorted(self._unheard)

    @property
    def cursor(self) -> str:
        return f"{self.term_id}-{self._removals}"

    def check_in(self, pod: str, terms: list[str]) -> bool:
        """Returns whether the pod plays for no earlier leader."""
        if is_clear := set(terms) <= {self.term_id}:
            self._clear(pod)
        return is_clear

    def note_removal(self) -> None:
        with self._changed:
            self._removals += 1
            self._changed.notify_all()

    def await_removal(self, cursor: str, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self.cursor != cursor or self._term.loops.stopping.is_set(), timeout
            )

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if old and not (new and _may_be_playing(new)):
            self._clear(old["metadata"]["name"])

    def _clear(self, pod: str) -> None:
        with self._changed:
            if pod in self._unheard:
                self._unheard.remove(pod)
                self._changed.notify_all()


def _may_be_playing(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Running", "Unknown")

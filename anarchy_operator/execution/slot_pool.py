"""The main thread: watches the slots, their claims and the parent process, and shuts down in order."""

import logging
import os
import queue
import threading
import time
from contextlib import suppress

from anarchy_operator.execution.client import OperatorClient, OperatorError
from anarchy_operator.execution.slot_worker import SlotWorker

log = logging.getLogger(__name__)

_TICK = 0.2
_DRAINING_TICK = 0.02
# How long to wait for the operator to close our polls, and for ended plays to go and be reported.
_POLL_GRACE = 5.0
_REPORT_GRACE = 10.0
_ORPHAN_GRACE = 1.0


class SlotPool:
    def __init__(
        self, client: OperatorClient, slots: list[SlotWorker], *, drain_timeout: float, parent: int | None
    ) -> None:
        self._client = client
        self._slots = slots
        self._drain_timeout = drain_timeout
        self._parent = parent
        self._await_polls_until = 0.0
        # Unlike an Event, this is safe to use from a signal handler.
        self._requests: queue.SimpleQueue[None] = queue.SimpleQueue()

    def request_stop(self) -> None:
        """The first request lets plays finish, the second ends them."""
        self._requests.put(None)

    def run(self) -> int:
        """Work until told to stop, and return the exit code."""
        for slot in self._slots:
            slot.thread.start()
        while not self._watch(_TICK):
            if self._orphaned():
                self._leave()
                return 1
            if not all(slot.thread.is_alive() for slot in self._slots):
                log.error("A slot has died")
                self._drain()
                return 1
        self._drain()
        return 0

    def _watch(self, seconds: float) -> bool:
        """Enforce the claims' timeouts, and wait a little for a request to stop."""
        for slot in self._slots:
            if heartbeats := slot.heartbeats:
                heartbeats.end_if_lapsed()
        with suppress(queue.Empty):
            self._requests.get(timeout=seconds)
            return True
        return False

    def _orphaned(self) -> bool:
        return self._parent is not None and os.getppid() != self._parent

    def _drain(self) -> None:
        playing = sum(slot.heartbeats is not None for slot in self._slots)
        log.info("Stopping: runs in progress (%d) have %gs to finish", playing, self._drain_timeout)
        for slot in self._slots:
            slot.drain()
        threading.Thread(target=self._close_polls, name="close-polls", daemon=True).start()
        started = time.monotonic()
        self._await_polls_until = started + _POLL_GRACE
        while self._busy():
            if self._watch(_DRAINING_TICK):
                return self._end_plays("The runner was told to stop at once", _REPORT_GRACE)
            if self._orphaned():
                return self._leave()
            if time.monotonic() - started >= self._drain_timeout:
                reason = f"The runner was stopped, and the play did not finish in {self._drain_timeout:g}s"
                return self._end_plays(reason, _REPORT_GRACE)
        return None

    def _leave(self) -> None:
        reason = "The operator that started the runner is gone"
        log.warning("Stopping: %s", reason)
        for slot in self._slots:
            slot.drain()
        self._end_plays(reason, _ORPHAN_GRACE)

    def _busy(self) -> bool:
        polls_count = time.monotonic() < self._await_polls_until
        return any(slot.thread.is_alive() and (polls_count or slot.heartbeats) for slot in self._slots)

    def _close_polls(self) -> None:
        # Repeated, because a poll that was on its way may arrive after the first request.
        while any(slot.thread.is_alive() and not slot.heartbeats for slot in self._slots):
            with suppress(OperatorError):
                self._client.stop_polls()
            time.sleep(_TICK)

    def _end_plays(self, reason: str, grace: float) -> None:
        deadline = time.monotonic() + grace
        while self._busy() and time.monotonic() < deadline:
            for slot in self._slots:
                if heartbeats := slot.heartbeats:
                    heartbeats.end(reason)
            time.sleep(_DRAINING_TICK)

"""Keeps the claim on one run alive, and ends its play when the claim is gone."""

import logging
import threading
import time
from typing import Self

from anarchy_operator.execution.client import OperatorClient, OperatorError
from anarchy_operator.execution.output import PlayOutput
from anarchy_operator.protocol import Attempt, Heartbeat

log = logging.getLogger(__name__)

_LOG_INTERVAL = 1.0
_REQUEST_TIMEOUT = 10.0


class Claim:
    """Sends heartbeats while it is entered. Without an attempt there are none, and it never lapses."""

    def __init__(self, client: OperatorClient, run: str, attempt: Attempt | None, output: PlayOutput) -> None:
        self.stop = threading.Event()
        self.reason = "The play was ended"
        self._client = client
        self._run = run
        self._attempt = attempt
        self._output = output
        self._renewed = time.monotonic()
        self._released = threading.Event()

    def __enter__(self) -> Self:
        if self._attempt:
            name = f"{threading.current_thread().name}-heartbeat"
            threading.Thread(target=self._beat, args=(self._attempt,), name=name, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()

    def end(self, reason: str) -> None:
        if not self.stop.is_set():
            self.reason = reason
            self.stop.set()

    def end_if_lapsed(self) -> None:
        """For another thread to call, since a heartbeat can hang for longer than its timeout."""
        if self._attempt and time.monotonic() - self._renewed >= (limit := self._attempt["claimTimeout"]):
            self.end(f"The runner did not reach the operator for {limit:g}s, and ended the play")

    def _beat(self, attempt: Attempt) -> None:
        interval = attempt["heartbeatInterval"]
        tick = min(_LOG_INTERVAL, interval)
        timeout = min(_REQUEST_TIMEOUT, attempt["claimTimeout"] / 3)
        sent, failing = 0, False
        while not self._released.wait(tick):
            now = time.monotonic()
            offset, text = self._output.since(sent)
            if not text and now + tick <= self._renewed + interval:
                continue
            heartbeat = Heartbeat(attempt=attempt["id"])
            if text:
                heartbeat["log"], heartbeat["logOffset"] = text, offset
            try:
                self._client.heartbeat(self._run, heartbeat, timeout)
            except OperatorError as error:
                if error.status == 410:
                    self.end(str(error))
                    return
                if not failing:
                    log.warning("A heartbeat failed, retrying: %s", error, extra={"run": self._run})
                failing = True
                if error.status in (400, 413):
                    # Output that the operator will not take must not cost us the claim.
                    sent = offset + len(text)
            else:
                # Counted from before the request, so that we give up before the operator does.
                self._renewed, sent, failing = now, offset + len(text), False

"""Stands in for the election where there is no Lease to hold."""

import threading
from collections.abc import Callable

from anarchy_operator.kube.errors import KubeError
from anarchy_operator.kube.loops import Loops


class NoElection:
    """Leads from `start` until `resign`."""

    def __init__(
        self, identity: str, on_elected: Callable[[], object], on_deposed: Callable[[], object]
    ) -> None:
        self.leading = False
        self.has_waited = False
        self.last_error: KubeError | None = None
        self._identity = identity
        self._on_elected = on_elected
        self._on_deposed = on_deposed
        self._changing = threading.Lock()
        self._resigned = False

    def start(self, loops: Loops) -> None:
        with self._changing:
            if self._resigned:
                return
            self.leading = True
            try:
                self._on_elected()
            except Exception:
                self._step_down()
                raise

    def leader(self) -> str | None:
        return self._identity if self.leading else None

    def leader_data(self) -> dict[str, str] | None:
        return None

    def resign(self) -> None:
        with self._changing:
            self._resigned = True
            self._step_down()

    def _step_down(self) -> None:
        if self.leading:
            self._on_deposed()
            self.leading = False

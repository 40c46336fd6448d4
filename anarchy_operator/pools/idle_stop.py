"""Says when the all-in-one runner has been idle long enough to stop, and when it is needed again."""

import contextlib
import threading
import time

from anarchy_operator.plays.dispatcher import Dispatcher
from anarchy_operator.plays.work import Observer


class WorkMonitor(Observer):
    """Follows whether there is anything for a runner to do."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._changed = threading.Event()
        self._changed_at = time.monotonic()
        self._is_closed = False
        dispatcher.observers.append(self)

    def changed(self) -> None:
        self._changed_at = time.monotonic()
        self._changed.set()

    def close(self) -> None:
        """Ends `await_work`."""
        self._is_closed = True
        self._changed.set()

    def idle_seconds(self) -> float:
        has_work = self._dispatcher.holds() or self._dispatcher.pending()
        return 0 if has_work else time.monotonic() - self._changed_at

    def await_work(self) -> None:
        while not (self._is_closed or self._dispatcher.pending()):
            self._changed.wait()
            self._changed.clear()


def has_async_jobs(runner_pid: int) -> bool:
    """A task with `async` and `poll: 0` outlives its play, but not its runner."""
    import psutil  # Not at the top: most operators never ask.

    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(runner_pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if any("async_wrapper" in word for word in process.cmdline()):
                    return True
    return False

"""The client's request budget."""

import threading
import time
from collections.abc import Callable


class TokenBucket:
    """Allows `qps` requests a second, after a burst of two seconds' worth."""

    def __init__(self, qps: float, clock: Callable[[], float] = time.monotonic) -> None:
        if qps <= 0:
            raise ValueError(f"qps must be above 0, not {qps}")
        self._qps = qps
        self._burst = max(2.0, 2 * qps)
        self._clock = clock
        self._lock = threading.Lock()
        self._tokens = self._burst
        self._filled_at = clock()

    def reserve(self) -> float:
        """Take a token, on credit if need be. Returns the seconds until it may be used."""
        with self._lock:
            self._fill()
            self._tokens -= 1
            return max(0.0, -self._tokens / self._qps)

    def take_spare(self) -> float:
        """Take a token only if half the burst stays. Returns 0, or the seconds until it is worth asking."""
        with self._lock:
            self._fill()
            missing = self._burst / 2 + 1 - self._tokens
            if missing > 1e-9:
                return missing / self._qps
            self._tokens -= 1
            return 0.0

    def _fill(self) -> None:
        now = self._clock()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._qps)
        self._filled_at = now

"""How long a target waits after a failed attempt."""

from typing import NamedTuple


class Backoff(NamedTuple):
    """In seconds. The wait doubles with each failure, at most `doublings` times, and then is `longest`."""

    first: float
    longest: float
    doublings: int = 64

    def after(self, failures: int) -> float:
        if failures - 1 > self.doublings:
            return self.longest
        return min(self.longest, self.first * 2.0 ** (failures - 1))

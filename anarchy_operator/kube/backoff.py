"""How long to wait before trying again."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """`first` after one failure, doubling with each further one up to `longest`."""
    return min(longest, first * 2.0 ** min(failures - 1, 64))


def jittered(seconds: float) -> float:
    """Up to a fifth less, so that those who failed together do not return together."""
    return seconds * random.uniform(0.8, 1.0)

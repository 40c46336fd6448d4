"""Sums a governor's outcomes and durations into the columns of a plot. No I/O and no clock."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anarchy_operator.history.records import OutcomeCount

# By the days shown, the stretch of time that one column stands for.
STEPS = {1: timedelta(hours=1), 7: timedelta(hours=6), 30: timedelta(days=1), 90: timedelta(days=1)}


@dataclass
class Column:
    start: datetime
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0
    longest: float = 0

    @property
    def attempts(self) -> int:
        return self.succeeded + self.failed

    @property
    def mean(self) -> float:
        return self.seconds / self.attempts if self.attempts else 0


def first_column(days: int, now: datetime) -> datetime:
    """The last column holds `now`."""
    step, midnight = STEPS[days], now.replace(hour=0, minute=0, second=0, microsecond=0)
    return midnight + ((now - midnight) // step + 1) * step - timedelta(days=days)


def columns_of(counts: "Iterable[OutcomeCount]", days: int, now: datetime) -> list[Column]:
    step, start = STEPS[days], first_column(days, now)
    columns = [Column(start + index * step) for index in range(timedelta(days=days) // step)]
    for count in counts:
        column = columns[min((count.hour - start) // step, len(columns) - 1)]
        column.failed += count.attempts * count.failed
        column.succeeded += count.attempts * (not count.failed)
        column.seconds += count.seconds
        column.longest = max(column.longest, count.longest)
    return columns

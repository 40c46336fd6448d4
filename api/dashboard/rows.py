"""The lines of the list of subjects and watched objects, and searching them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from anarchy_operator.governors.caches import Caches
from anarchy_operator.insight.explain import IDLE, PAUSED, Standing, standing
from anarchy_operator.insight.watched import UNKNOWN
from anarchy_operator.resources.governor import Governor
from anarchy_operator.resources.subject import Subject

# In the order of the list.
PHASES = ("failing", "running", "waiting", "deleting", "paused", "unknown", "idle")
PAGE_SIZE = 50


class Row(NamedTuple):
    rank: int
    name: str
    # Of a watched object only.
    namespace: str
    resource: str
    # The governor, or the kind.
    group: str
    state: str
    reason: str
    message: str
    since: datetime
    labels: dict[str, str]
    # What a search looks through.
    text: str

    @property
    def phase(self) -> str:
        return PHASES[self.rank]


def phase_of(found: Standing, *, deleting: bool) -> str:
    if found.failing:
        return "failing"
    if found.reason == PAUSED:
        return "paused"
    phases = {"Running": "running", IDLE: "idle", UNKNOWN: "unknown"}
    return "deleting" if deleting else phases.get(found.reason, "waiting")


def row_of(
    found: Standing, phase: str, labels: dict[str, str], namespace: str = "", resource: str = ""
) -> Row:
    shown = found.governor, found.state, found.reason, found.cause or found.message
    text = " ".join((found.name, namespace, *shown, found.message)).lower()
    return Row(PHASES.index(phase), found.name, namespace, resource, *shown, found.since, labels, text)


def in_order(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=attrgetter("rank", "name", "namespace"))


class SubjectRows:
    """Works out a row again only when its subject or governor has changed."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Row]] = {}

    def read(self, caches: Caches) -> list[Row]:
        governors = {raw["metadata"]["name"]: Governor(caches.domain, raw) for raw in caches.governors.all()}
        words = {name: governor.state_words for name, governor in governors.items()}
        earlier, known = self._known, {}
        for raw in caches.subjects.all():
            name, version = raw["metadata"]["name"], raw["metadata"]["resourceVersion"]
            entry = earlier.get(name)
            if not entry or entry[0] != (version, words.get(entry[1].group)):
                subject = Subject(caches.domain, raw)
                found = standing(subject, governors.get(subject.governor_name))
                row = row_of(found, phase_of(found, deleting=subject.deleting), subject.labels)
                entry = (version, words.get(row.group)), row
            known[name] = entry
        self._known = known
        return [row for _, row in known.values()]


def search(rows: list[Row], query: str) -> list[Row]:
    """Every word must be somewhere in the row, or be one of its labels as `key=value`."""
    for word in set(query.split()):
        key, equals, value = word.partition("=")
        lowered = word.lower()
        rows = [row for row in rows if lowered in row.text or (equals and row.labels.get(key) == value)]
    return rows


@dataclass(frozen=True)
class Page:
    rows: Sequence[Row]
    number: int
    last: int
    total: int

    @classmethod
    def of(cls, rows: list[Row], number: int) -> "Page":
        """A page past the end is the last one, since the list may have shrunk."""
        last = max(1, math.ceil(len(rows) / PAGE_SIZE))
        number = min(max(1, number), last)
        return cls(in_order(rows)[(number - 1) * PAGE_SIZE : number * PAGE_SIZE], number, last, len(rows))

    @property
    def first_row(self) -> int:
        return (self.number - 1) * PAGE_SIZE + 1

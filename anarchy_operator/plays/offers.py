"""Ready runs, oldest first within each group. No locking: the dispatcher brings that."""

import heapq
import itertools
from collections.abc import Hashable, Iterator
from datetime import datetime

from anarchy_operator.plays.work import Group, Offer


class Line:
    """One group's routine offers, or its others."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.offers: dict[Hashable, Offer] = {}
        self._heap: list[tuple[datetime, int, Offer]] = []
        self._arrivals = itertools.count()

    def add(self, offer: Offer) -> None:
        self.group = offer.group
        self.offers[offer.key] = offer
        heapq.heappush(self._heap, (offer.since, next(self._arrivals), offer))
        # Withdrawn offers stay in the heap until they outnumber the rest.
        if len(self._heap) > 2 * len(self.offers) + 64:
            self._heap = sorted(entry for entry in self._heap if self._stands(entry[-1]))

    def first(self) -> Offer:
        while not self._stands(self._heap[0][-1]):
            heapq.heappop(self._heap)
        return self._heap[0][-1]

    def _stands(self, offer: Offer) -> bool:
        return self.offers.get(offer.key) is offer


class Offers:
    def __init__(self) -> None:
        self._lines: dict[tuple[str, bool], Line] = {}
        self._by_key: dict[Hashable, Offer] = {}

    def __iter__(self) -> Iterator[Line]:
        """The lines that have something to offer."""
        return iter(self._lines.values())

    def set(self, key: Hashable, offer: Offer | None) -> bool:
        """Returns whether that changed anything."""
        earlier = self._by_key.get(key)
        if earlier == offer:
            return False
        if earlier:
            line = self._lines[earlier.group.name, earlier.routine]
            del self._by_key[key], line.offers[key]
            if not line.offers:
                del self._lines[earlier.group.name, earlier.routine]
        if offer:
            self._by_key[key] = offer
            self._lines.setdefault((offer.group.name, offer.routine), Line(offer.group)).add(offer)
        return True

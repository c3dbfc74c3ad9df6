"""A heap whose entries can be removed."""

from heapq import heapify, heappop, heappush
from typing import Final, Generic, TypeVar

from msgspec import Struct

_SLACK: Final = 32


class Entry(Struct, frozen=True, order=True, gc=False):
    """Entries sort by their fields, in the order in which they are declared."""


E = TypeVar("E", bound=Entry)


class Heap(Generic[E]):
    """A set that gives up its smallest entry first.

    A discarded entry stays in the list until it surfaces, or until such entries are the majority. So every
    call takes amortized logarithmic time, and memory follows the live entries.
    """

    def __init__(self) -> None:
        self._live: set[E] = set()
        self._order: list[E] = []

    def __len__(self) -> int:
        """How many entries are in memory."""
        return len(self._live)

    def add(self, entry: E) -> None:
        if entry not in self._live:
            self._live.add(entry)
            heappush(self._order, entry)

    def discard(self, entry: E) -> None:
        if entry in self._live:
            self._live.remove(entry)
            if len(self._order) > 2 * len(self._live) + _SLACK:
                self._rebuild(list(self._live))

    def first(self) -> E | None:
        order = self._order
        while order and order[0] not in self._live:
            heappop(order)
        return order[0] if order else None

    def pop(self) -> E | None:
        order, live = self._order, self._live
        while order:
            entry = heappop(order)
            if entry in live:
                live.remove(entry)
                return entry
        return None

    def cut(self, keep: int) -> list[E]:
        """Remove all but the smallest `keep` entries, and return the rest in order."""
        entries = sorted(self._live)
        self._rebuild(entries[:keep])
        return entries[keep:]

    def _rebuild(self, entries: list[E]) -> None:
        heapify(entries)
        self._live, self._order = set(entries), entries

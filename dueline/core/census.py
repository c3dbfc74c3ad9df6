"""Counts of each queue's tasks, kept as rows are written so that nobody has to scan for them."""

from collections import defaultdict
from typing import Final

from dueline.core.rows import Row
from dueline.core.table import COUNTS, OFFER_INDEX, Table, Writes, end_of
from dueline_topics import State

_DISPATCHED: Final = State.DISPATCHED
_TIME_BYTES: Final = 8


class Census:
    """It is derived from rows, like an index. Its answers are as of the last save."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._changes: defaultdict[tuple[str, State], int] = defaultdict(int)
        self._offers: Writes = {}
        # Seeking from the index's start would pass every offer that was ever deleted.
        self._first_offers: dict[str, bytes] = {}

    def add(self, row: Row) -> None:
        self._changes[row.queue, row.state] += 1
        if row.state is _DISPATCHED:
            key = _offer_key(row)
            self._offers[key] = b""
            if key < self._first_offers.get(row.queue, b""):
                self._first_offers[row.queue] = key

    def remove(self, row: Row) -> None:
        self._changes[row.queue, row.state] -= 1
        if row.state is _DISPATCHED:
            self._offers[_offer_key(row)] = None

    def counts(self, limit: int) -> dict[tuple[str, State], int]:
        """By queue and state, for the first `limit` of those."""
        counts = {}
        for key in self._table.scan(COUNTS, end_of(COUNTS), limit):
            queue, state = key[1:].decode().split("\0")
            counts[queue, State(state)] = self._read(key)
        return counts

    def oldest_offer_ms(self, queue: str) -> int | None:
        prefix = _offers_of(queue)
        for key in self._table.scan(self._first_offers.get(queue, prefix), end_of(prefix), 1):
            self._first_offers[queue] = key
            return int.from_bytes(key[len(prefix) : len(prefix) + _TIME_BYTES])
        return None

    def take_unsaved(self) -> Writes:
        writes, self._offers = self._offers, {}
        for (queue, state), change in self._changes.items():
            if change:
                key = COUNTS + f"{queue}\0{state}".encode()
                count = self._read(key) + change
                writes[key] = b"%d" % count if count else None
        self._changes.clear()
        return writes

    def _read(self, key: bytes) -> int:
        return int(self._table.get(key) or 0)


def _offers_of(queue: str) -> bytes:
    return OFFER_INDEX + f"{queue}\0".encode()


def _offer_key(row: Row) -> bytes:
    """A row on offer no longer says when its retry fell due, so that counts from the offer."""
    due_at = row.updated_at if row.run and row.run.attempt else row.execute_at
    return _offers_of(row.queue) + due_at.to_bytes(_TIME_BYTES) + f"{row.tenant}/{row.name()}".encode()

"""The ordered store that the core reads, and the writes that wait for their transaction."""

from collections.abc import Callable
from typing import Final, Protocol

Writes = dict[bytes, bytes | None]
"""New values by key. None deletes."""

# The first byte of a key says what it holds. Only the first nine kinds go to the changelog.
CHECKPOINT: Final = b"c"
TASKS: Final = b"t"
PAYLOADS: Final = b"b"
LEASES: Final = b"l"
PARKED: Final = b"p"
APPS: Final = b"a"
RELAYS: Final = b"r"
SERIALS: Final = b"q"
SIDE_ROWS: Final = b"k"
DUE_INDEX: Final = b"d"
DEADLINE_INDEX: Final = b"e"
FORGET_INDEX: Final = b"f"
LEASE_BATCHES: Final = b"g"
OFFER_COUNTS: Final = b"o"
COUNTS: Final = b"n"
VACANCY_COUNT: Final = b"m"
SCRATCH: Final = b"s"
"""Spilled heaps. They belong to one `Partition` object: clear them before making another."""


def end_of(prefix: bytes) -> bytes:
    """The first key after all that have this prefix."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


class Table(Protocol):
    """An ordered store of keys and values, as the rules see it: they only read it."""

    def get(self, key: bytes) -> bytes | None: ...

    def scan(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        """The first `limit` keys with `start <= key < end`, in order."""
        ...


class WritableTable(Table, Protocol):
    """A table as the driver sees it."""

    def prepare(self, writes: Writes) -> Callable[[Writes], None]:
        """Gives the function that saves these writes, atomically with the few more that it is given."""
        ...


class MemoryTable:
    """A table for small amounts of data."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def scan(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        return sorted(key for key in self._values if start <= key < end)[:limit]

    def prepare(self, writes: Writes) -> Callable[[Writes], None]:
        return lambda more: self.write(writes | more)

    def write(self, writes: Writes) -> None:
        for key, value in writes.items():
            if value is None:
                self._values.pop(key, None)
            else:
                self._values[key] = value


class Index:
    """An ordered set of keys in the table, seen through the changes that have not been saved yet."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._unsaved: Writes = {}

    def __contains__(self, key: bytes) -> bool:
        return (self._unsaved[key] if key in self._unsaved else self._table.get(key)) is not None

    def add(self, key: bytes) -> None:
        self._unsaved[key] = b""

    def remove(self, key: bytes) -> None:
        self._unsaved[key] = None

    def page(self, start: bytes, end: bytes, size: int) -> tuple[list[bytes], bytes | None]:
        """About `size` keys from `start` on, in order, and the key that the next page starts at, if any."""
        keys = self._table.scan(start, end, size + 1)
        following = keys.pop() if len(keys) > size else None
        end = following or end
        changed = {key: value for key, value in self._unsaved.items() if start <= key < end}
        if changed:
            keys = sorted(key for key in {*keys, *changed} if changed.get(key, b"") is not None)
        return keys, following

    def take_unsaved(self) -> Writes:
        """The table must hold these before the next `page`."""
        unsaved, self._unsaved = self._unsaved, {}
        return unsaved

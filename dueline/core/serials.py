"""Applies a command once, however often its producer has stored it."""

from typing import Final

from dueline.core.state import SERIALS, SerialPage, decode, encode, end_of
from dueline.core.tasks import TaskStore
from dueline_topics.limits import SERIALS_KEPT_MS
from dueline_topics.messages import parse_serial

_PAGE_SERIALS: Final = 1_024
_SWEEP_PAGES: Final = 100


class Serials:
    """The serials that this partition has lately seen, as pages of one bit for each.

    A producer sends a record again only to the partition that it first chose, so no resize moves these. The highest
    number alone would not do: a record that was overtaken would be taken for a copy, and lost.
    """

    def __init__(self, store: TaskStore) -> None:
        self._store = store
        self._pages: dict[tuple[bytes, int], int] = {}
        """The bits of those that this cycle has used, by producer and page number."""
        self._sweep_from = SERIALS
        self._sweep_at_ms = 0

    def is_copy(self, serial: bytes) -> bool:
        """Whether a record with this serial has come before. From now on, one has."""
        if (parsed := parse_serial(serial)) is None:
            return False
        producer, number = parsed
        page, bit = (producer, number // _PAGE_SERIALS), 1 << number % _PAGE_SERIALS
        if (bits := self._pages.get(page)) is None:
            stored = self._read(_key_of(*page))
            bits = int.from_bytes(stored.bits) if stored else 0
        self._pages[page] = bits | bit
        return bool(bits & bit)

    def end_cycle(self, appended_ms: int) -> None:
        """Stores the pages that were used, and forgets some that have had their time."""
        for page, bits in self._pages.items():
            packed = bits.to_bytes((bits.bit_length() + 7) // 8)
            self._store.write(_key_of(*page), encode(SerialPage(appended_ms, packed)))
        if appended_ms > self._sweep_at_ms:
            self._sweep(appended_ms, _SWEEP_PAGES + 2 * len(self._pages))
        self._pages.clear()

    def _sweep(self, appended_ms: int, count: int) -> None:
        """Goes on with a pass over all pages. It looks at more than a cycle adds, so each pass ends."""
        keys = self._store.table.scan(self._sweep_from, end_of(SERIALS), count)
        for key in keys:
            if (page := self._read(key)) and appended_ms > page.used_at + SERIALS_KEPT_MS:
                self._store.write(key, None)
        if len(keys) == count:
            self._sweep_from = keys[-1] + b"\0"
        else:
            self._sweep_from, self._sweep_at_ms = SERIALS, appended_ms + SERIALS_KEPT_MS // 4

    def _read(self, key: bytes) -> SerialPage | None:
        value = self._store.read(key)
        return None if value is None else decode(SerialPage, value)


def _key_of(producer: bytes, page_number: int) -> bytes:
    return b"%b%b:%d" % (SERIALS, producer, page_number)

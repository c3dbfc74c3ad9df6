"""How fast each queue has been moving."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Final

from dueline_topics import Event, State
from dueline_topics.records import Change

_SLICE_MS: Final = 5_000
_SLICES: Final = 12
_kind_of: Final = attrgetter("queue", "type", "state")


class Rates:
    """Over the last minute. They are kept only in memory, so they start from nothing when a partition changes hands."""

    def __init__(self) -> None:
        self._slices: dict[int, Counter[tuple[str, str, str]]] = {}

    def note(self, events: Sequence[Event], now_ms: int) -> None:
        if (number := now_ms // _SLICE_MS) not in self._slices:
            self._slices = self._recent(now_ms) | {number: Counter()}
        self._slices[number].update(map(_kind_of, events))

    def per_second(self, now_ms: int) -> dict[str, list[float]]:
        """By queue: tasks and runs that were added; those emitted or started; and attempts or messages that failed."""
        rates: dict[str, list[float]] = {}
        for (queue, change, state), count in sum(self._recent(now_ms).values(), Counter()).items():
            kinds = (
                change in (Change.SCHEDULED, Change.FIRED),
                change in (Change.EMITTED, Change.STARTED),
                state in (State.RETRY_WAIT, State.FAILED),
            )
            rate = count * 1000 / (_SLICES * _SLICE_MS)
            rates[queue] = [each + rate * is_so for each, is_so in zip(rates.get(queue, (0, 0, 0)), kinds, strict=True)]
        return rates

    def _recent(self, now_ms: int) -> dict[int, Counter[tuple[str, str, str]]]:
        return {
            number: counts for number, counts in self._slices.items() if 0 <= now_ms // _SLICE_MS - number < _SLICES
        }

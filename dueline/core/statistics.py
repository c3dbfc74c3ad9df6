"""What events say of how much is being done, and how late. Reports, metrics and history all count by these rules."""

from collections import Counter
from collections.abc import Iterable
from operator import attrgetter
from typing import Final, Protocol

from dueline.core.inputs import appended_ms_of
from dueline_topics import Event, State
from dueline_topics.messages import Change

Tally = Counter[tuple[str, str, str, str | None]]
"""Events by queue, type, state and outcome."""

MEASURES: Final = ("added", "started", "failed")
LATENESS_BOUNDS_MS: Final = (10, 25, 50, 100, 250, 500, 1_000, 2_500, 10_000, 60_000, 300_000, 3_600_000)

_SLICE_MS: Final = 5_000
_SLICES: Final = 60_000 // _SLICE_MS
_EMITTED: Final = Change.EMITTED
_STARTED: Final = Change.STARTED
_MEASURES_OF_CHANGES: Final[dict[str, str]] = {
    Change.SCHEDULED: "added",
    Change.FIRED: "added",
    Change.EMITTED: "started",
    Change.STARTED: "started",
    Change.EXPIRED: "expired",
}
_MEASURES_OF_STATES: Final[dict[str, str]] = dict.fromkeys((State.RETRY_WAIT, State.FAILED), "failed")
_kind_of: Final = attrgetter("queue", "type", "state", "outcome")


class Timed(Protocol):
    """The fields of an event that its lateness follows from."""

    @property
    def attempt(self) -> int | None: ...

    type: str
    run_id: str
    execute_at: int
    released_at: int | None


def tally(events: Iterable[Event]) -> Tally:
    return Counter(map(_kind_of, events))


def measure_of(change: str, state: str) -> str | None:
    """Tasks and runs are added; they are emitted, or an attempt is started; attempts or messages fail; runs expire."""
    return _MEASURES_OF_CHANGES.get(change) or _MEASURES_OF_STATES.get(state)


def lateness_ms(event: Timed, now_ms: int) -> int | None:
    """None unless a run first left with this event. One that was submitted overdue counts from then."""
    if event.type != _EMITTED and not (event.type == _STARTED and event.attempt == 1):
        return None
    since_ms = appended_ms_of(event.run_id)
    if event.execute_at > since_ms:
        since_ms = event.execute_at
    if event.released_at is not None and event.released_at > since_ms:
        since_ms = event.released_at
    return now_ms - since_ms if now_ms > since_ms else 0


class Rates:
    """Over the last minute. They are kept only in memory, so they start from nothing when a partition changes hands."""

    def __init__(self) -> None:
        self._slices: dict[int, Tally] = {}

    def note(self, counts: Tally, now_ms: int) -> None:
        if (number := now_ms // _SLICE_MS) not in self._slices:
            self._slices = self._recent(now_ms) | {number: Counter()}
        self._slices[number].update(counts)

    def last_minute(self, now_ms: int) -> Counter[tuple[str, str | None]]:
        """By queue and measure."""
        counts: Counter[tuple[str, str | None]] = Counter()
        for (queue, change, state, _), count in sum(self._recent(now_ms).values(), Counter()).items():
            counts[queue, measure_of(change, state)] += count
        return counts

    def _recent(self, now_ms: int) -> dict[int, Tally]:
        return {
            number: counts for number, counts in self._slices.items() if 0 <= now_ms // _SLICE_MS - number < _SLICES
        }

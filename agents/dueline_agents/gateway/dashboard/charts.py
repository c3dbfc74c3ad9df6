"""The overview's figures over time, and their shapes. A chart is drawn in a box of one unit a step, by 100."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Final, Literal, NamedTuple

from dueline.core import LATENESS_BOUNDS_MS
from dueline_agents.gateway.dashboard.filters import number
from dueline_agents.history import LATE
from dueline_topics.durations import format_bound, format_duration

Span = Literal["1h", "24h", "7d"]

MINUTE_MS: Final = 60_000
STEPS: Final[dict[Span, tuple[int, int]]] = {
    "1h": (60, MINUTE_MS),
    "24h": (72, 20 * MINUTE_MS),
    "7d": (84, 120 * MINUTE_MS),
}
"""How many there are, and how long each is."""

_LATENESS: Final = (
    *map(format_bound, LATENESS_BOUNDS_MS),
    f"> {format_duration(LATENESS_BOUNDS_MS[-1])}",
)


class Series(NamedTuple):
    """One line or set of bars in a chart, as an SVG path."""

    name: str
    style: str
    path: str
    texts: list[str]


class Chart(NamedTuple):
    """A chart over time, ready for a template to draw."""

    first_ms: int
    step_ms: int
    levels: list[str]
    """The labels of the top and of the middle."""
    series: list[Series]
    is_empty: bool


@dataclass(frozen=True, slots=True)
class Trends:
    """Counts by step of time and by measure, from which charts are made."""

    first_ms: int
    step_ms: int
    steps: int
    counts: Counter[tuple[int, str]]

    def of(self, measure: str) -> list[int]:
        return [self.counts[step, measure] for step in range(self.steps)]

    def lateness(self, share: float, last_steps: int | None = None) -> str | None:
        """What that share of runs stayed within."""
        rank = self._rank(share, range(self.steps - (last_steps or self.steps), self.steps))
        return _LATENESS[rank - 1] if rank else None

    def is_later_than(self, bound_ms: int, last_steps: int) -> bool:
        return self._rank(0.99, range(self.steps - last_steps, self.steps)) > LATENESS_BOUNDS_MS.index(bound_ms) + 1

    def rates_chart(self) -> Chart:
        added, started = ([each * MINUTE_MS / self.step_ms for each in self.of(name)] for name in ("added", "started"))
        return counts_chart(self.first_ms, self.step_ms, {("Started", "bar main"): started, ("Added", "line"): added})

    def failures_chart(self) -> Chart:
        return counts_chart(self.first_ms, self.step_ms, {("Failed attempts", "bar bad"): self.of("failed")})

    def lateness_chart(self) -> Chart:
        """Its scale is the ranks of the bounds, which is near to a logarithmic one."""
        shares = {("p99", "bar pale"): 0.99, ("Median", "bar main"): 0.5}
        ranks = {key: [self._rank(share, [step]) for step in range(self.steps)] for key, share in shares.items()}
        top = max(4, 2 * math.ceil(max(map(max, ranks.values())) / 2))
        return _chart(self.first_ms, self.step_ms, {**ranks}, top, _lateness_at)

    def _rank(self, share: float, steps: Sequence[int]) -> int:
        """From 1, or 0 with no runs."""
        totals = list(accumulate(sum(self.counts[step, bucket] for step in steps) for bucket in LATE))
        return totals[-1] and next(rank for rank, total in enumerate(totals, 1) if total >= share * totals[-1])


Columns = dict[tuple[str, str], Sequence[float]]
"""By name and style."""


def counts_chart(first_ms: int, step_ms: int, columns: Columns) -> Chart:
    peak = max(2, *map(max, columns.values()))
    unit = 10 ** math.floor(math.log10(peak))
    top = next(unit * each for each in (1, 2, 4, 6, 8, 10) if unit * each >= peak)
    return _chart(first_ms, step_ms, columns, top, number)


def _chart(first_ms: int, step_ms: int, columns: Columns, top: float, spell: Callable[[float], str]) -> Chart:
    series = []
    for (name, style), values in columns.items():
        # What is not nothing must show.
        heights = [value and round(max(1.5, 100 * value / top), 1) for value in values]
        path = _line(heights) if style == "line" else _bars(heights)
        series.append(Series(name, style, path, list(map(spell, values))))
    return Chart(first_ms, step_ms, [spell(top), spell(top / 2)], series, not any(map(any, columns.values())))


def sparkline(*columns: Sequence[float]) -> list[str]:
    """Bars on one scale, as small as a line of text."""
    top = max(1, *map(max, columns))
    return [_bars([value and round(max(8, 100 * value / top), 1) for value in values]) for values in columns]


def _bars(heights: list[float]) -> str:
    return "".join(f"M{step}.1 100v-{height}h.8V100z" for step, height in enumerate(heights) if height)


def _line(heights: list[float]) -> str:
    return f"M0 {100 - heights[0]:.1f}" + "".join(f"V{100 - height:.1f}h1" for height in heights)


def _lateness_at(rank: float) -> str:
    return _LATENESS[min(int(rank), len(_LATENESS)) - 1] if rank else "no runs"

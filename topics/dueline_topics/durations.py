"""Durations, as people write them and as Python passes them."""

import math
import re
from datetime import timedelta
from decimal import Decimal
from typing import Final

Duration = timedelta | int | float
"""A number is seconds."""

_UNIT_MS: Final = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_YEAR_MS: Final = 31_557_600_000
_PART: Final = r"(\d{1,15}(?:\.\d{1,9})?) ?(ms|s|m|h|d) ?"


def parse_duration(text: str) -> timedelta:
    """Reads `500ms`, `10s`, `5m`, `2h`, `7d`, and sums such as `1h30m`."""
    spelled = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", spelled):
        raise ValueError(f"{text!r} is not a duration; write one like 500ms, 10s, 5m, 2h or 7d")
    total_ms = sum(Decimal(number) * _UNIT_MS[unit] for number, unit in re.findall(_PART, spelled))
    try:
        return timedelta(milliseconds=math.ceil(total_ms))
    except OverflowError:
        raise ValueError(f"{text!r} is too long a duration") from None


def format_duration(duration_ms: int, *, exact: bool = False) -> str:
    """Such as `5m20s`. Unless it must be exact, it has only its largest unit and the next."""
    parts: list[str] = []
    for unit, size_ms in reversed(_UNIT_MS.items()):
        count, duration_ms = divmod(duration_ms, size_ms)
        if (count or parts) and (exact or not (unit == "ms" and parts)):
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts if exact else parts[:2]) or "0ms"


def format_bound(duration_ms: int) -> str:
    """A bucket's upper bound, such as `≤ 2.5s`."""
    return f"≤ {duration_ms / 1000:g}s" if 1_000 <= duration_ms < 60_000 else f"≤ {format_duration(duration_ms)}"


def format_distance(ahead_ms: int) -> str:
    """Such as `in 5m20s` or `3h ago`."""
    if not (span_ms := round(abs(ahead_ms), -3)):
        return "now"
    span = f"{span_ms // _YEAR_MS:,} years" if span_ms >= 2 * _YEAR_MS else format_duration(span_ms)
    return f"in {span}" if ahead_ms > 0 else f"{span} ago"


def as_timedelta(duration: Duration) -> timedelta:
    if isinstance(duration, timedelta):
        return duration
    if isinstance(duration, int | float) and not isinstance(duration, bool) and abs(duration) < 1e13:
        return timedelta(seconds=duration)
    raise ValueError(f"{duration!r} is not a duration; give a number of seconds, or in Python a timedelta")


def milliseconds(duration: Duration) -> int:
    """Rounded up, so that nothing fires early."""
    return -(as_timedelta(duration) // timedelta(milliseconds=-1))

"""How the templates spell values."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, Final

from markupsafe import Markup, escape
from msgspec import Raw, json

from dueline._telemetry.causes import cause_of
from dueline._telemetry.terminal import counted
from dueline_agents.gateway.http import Problem, command_text, cursor_of
from dueline_topics.calendar import format_time, zone_named
from dueline_topics.durations import format_bound, format_distance, format_duration
from dueline_topics.limits import KIB
from dueline_topics.messages import NO_PAYLOAD

# Indenting can make deeply nested JSON a hundred times longer.
_INDENTED_BYTES_MAX: Final = 16 * KIB
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)


def in_zone(time_ms: int, zone: str = "UTC") -> str:
    try:
        moment = (_EPOCH + timedelta(milliseconds=time_ms)).astimezone(zone_named(zone))
    except (OverflowError, ValueError):  # The year 9999 ends earlier there, or the zone is newer than this gateway.
        return format_time(time_ms)
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M:%S %Z}"


def number(value: float) -> str:
    if 0 < value < 0.005:
        return "< 0.01"
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def pretty(value: Raw | str | dict[str, Raw] | None) -> str:
    """JSON with its digits as they were given, or nothing for null."""
    value = Raw(json.encode(value)) if isinstance(value, dict) else value
    text = value.encode() if isinstance(value, str) else bytes(value or NO_PAYLOAD)
    if text == bytes(NO_PAYLOAD):
        return ""
    return (json.format(text) if len(text) <= _INDENTED_BYTES_MAX else text).decode()


def sentence(message: str) -> Markup:
    """A refusal's message, with its `names` as code."""
    text = escape(message[:1].upper() + message[1:] + "." * message[-1:].isalnum())
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(text)))


def failure_of(part: object) -> str | None:
    return part.details.detail if isinstance(part, Problem) else None


FILTERS: Final[dict[str, Any]] = {
    each.__name__: each
    for each in (
        *(cause_of, counted, cursor_of, failure_of, format_bound, format_distance, format_duration, format_time),
        *(command_text, in_zone, number, pretty, sentence),
    )
}

"""The options of `schedule` as keyword arguments: their static types, and their conversion to fields on the wire.

An option is declared by its field in `Schedule`. A type checker cannot follow that, so it also has one line here, in
the first of these classes whose users should take it. Each class includes those above it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Final, Protocol, TypedDict
from zoneinfo import ZoneInfo

from dueline.client.encoding import duration_field, time_field
from dueline.errors import InvalidCommand
from dueline_topics import HandlerTarget, Limit, Retry
from dueline_topics.durations import Duration
from dueline_topics.messages import SCHEDULE_OPTIONS, IfFailed, Misfire, OnConflict, OptionKind, Overlap, short_name


class Named(Protocol):
    """A handler."""

    name: str


class HandlerOptions(TypedDict, total=False):
    """The options of `App.handler`. They are the defaults of the handler's tasks."""

    queue: str | None
    retry: Retry | None
    timeout: Duration | None
    lease: Duration | None
    limits: Sequence[Limit] | None
    on_failure: Named | str | None


class CronOptions(HandlerOptions, total=False):
    """The options of `App.cron`."""

    timezone: str | ZoneInfo | None
    jitter: Duration | None
    overlap: Overlap | None
    misfire: Misfire | None
    start_within: Duration | None
    every: Duration | None
    tags: Mapping[str, str] | None


class ScheduleOptions(CronOptions, total=False):
    """The options of `Client.schedule` and `AsyncClient.schedule`."""

    delay: Duration | None
    tenant: str | None
    on_conflict: OnConflict | None
    idempotency_key: str | None
    cron: str | None
    start_at: datetime | int | None
    end_at: datetime | int | None
    max_runs: int | None
    after: Iterable[str] | None
    if_failed: IfFailed | None
    max_delay: Duration | None


class TaskOptions(ScheduleOptions, total=False):
    """The options of a handler's `command`. A client takes these further ones by position."""

    task_id: str
    priority: int
    execute_at: datetime | int | None


class SendOptions(TaskOptions, total=False):
    """The options of a handler's `schedule`. These further ones say how the command is sent."""

    wait: bool
    transaction: object
    traceparent: str | None


_CONVERTERS: Final[dict[OptionKind, Callable[[str, Any], object]]] = {
    OptionKind.TIME: time_field,
    OptionKind.DURATION: duration_field,
    OptionKind.ZONE: lambda _, zone: str(zone),
    OptionKind.HANDLER: lambda _, handler: getattr(handler, "name", handler),
    OptionKind.IDS: lambda _, ids: list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else ids,
}
_CONVERTED: Final = {
    short_name(field): (field, _CONVERTERS[option.kind])
    for field, option in SCHEDULE_OPTIONS.items()
    if option.kind in _CONVERTERS
}


def schedule_fields(*, handler: str | None = None, **options: Any) -> dict[str, Any]:
    """From Python's names and types to those on the wire. An option that is None is left out."""
    fields: dict[str, Any] = {"type": "schedule"}
    if handler is not None:
        if options.get("target") is not None:
            raise InvalidCommand("give handler or target, not both")
        fields["target"] = HandlerTarget(handler)
    for name, value in options.items():
        if value is None:
            continue
        if name in _CONVERTED:
            field, convert = _CONVERTED[name]
            fields[field] = convert(name, value)
        else:
            fields[name] = value
    return fields


def check_keywords(function: str, options: Mapping[str, object], known: frozenset[str]) -> None:
    """Raises the `TypeError` that Python would, had the function named each of its options."""
    for name in options:
        if name not in known:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")

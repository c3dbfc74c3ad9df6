"""Events and rejections as history reads them: the fields that it stores, with values that a database takes."""

from collections.abc import Callable
from typing import Annotated, Final

from msgspec import Meta, Raw, Struct, ValidationError, json, structs

from dueline_agents.history.model.rows import SCHEDULE, TaskRow, storable, tags_column
from dueline_topics import Refusal, Target
from dueline_topics.limits import ID_CHARS_MAX, NAME_CHARS_MAX, TIME_MAX_MS
from dueline_topics.messages import NO_PAYLOAD, Label, Tags

_WORK_CHARS_MAX: Final = 300
# Nothing that passes these can make a database refuse its row.
_Integer = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Time = Annotated[int, Meta(ge=0, le=TIME_MAX_MS)]
_Word = Annotated[str, Meta(min_length=1, max_length=NAME_CHARS_MAX)]
_Id = Annotated[str, Meta(min_length=1, max_length=ID_CHARS_MAX)]

_NONE: Final = Raw()


class _Target(Struct):
    """The part of a task's target that history indexes."""

    type: str
    name: Label | None = None


class _Definition(Struct, omit_defaults=True, gc=False):
    """The fields of an event that define a task."""

    target: Raw = _NONE
    retry: Raw = _NONE
    timeout_ms: int | None = None
    lease_ms: int | None = None
    start_within_ms: int | None = None
    cron: str | None = None
    timezone: str | None = None
    every_ms: int | None = None
    start_at: _Time | None = None
    end_at: _Time | None = None
    max_runs: int | None = None
    jitter_ms: int | None = None
    overlap: str | None = None
    misfire: str | None = None
    limits: Raw = _NONE
    on_failure: str | None = None
    if_failed: str | None = None
    tags: Tags | None = None
    has_args: bool = False
    """No event has this. It says that the row's payload is the handler's arguments."""


class Event(Struct, gc=False):
    """The fields of an event that history stores."""

    type: str
    tenant: _Word
    task_id: _Id
    run_id: _Word
    queue: _Word
    state: _Word
    priority: _Integer
    execute_at: _Time
    at: _Time
    revision: Annotated[int, Meta(ge=1, le=2**63 - 1)]
    of_schedule: bool = False
    payload: Raw = _NONE
    args: Raw = _NONE
    attempt: _Integer = 0
    worker: str | None = None
    started_at: _Time | None = None
    started_revision: _Integer = 0
    outcome: _Word = "running"
    result: Raw = _NONE
    error: str | None = None
    logs: str | None = None
    released_at: _Time | None = None
    work: Annotated[str, Meta(max_length=_WORK_CHARS_MAX)] | None = None
    took_ms: _Time | None = None
    retry_at: _Time | None = None


class Rejection(Struct):
    """A record of a refused command."""

    error: Refusal
    partition: _Integer
    offset: _Integer
    tenant: _Word | None = None
    task_id: _Id | None = None
    command: str | None = None


decode_array: Final = json.Decoder(list[Raw]).decode
decode_event: Final = json.Decoder(Event).decode
_decode_definition: Final = json.Decoder(_Definition).decode
_decode_target: Final = json.Decoder(_Target).decode
_decode_whole_target: Final[Callable[[Raw], Target]] = json.Decoder(Target).decode
decode_rejection: Final = json.Decoder(Rejection).decode


def make_storable(event: Event) -> None:
    for name, value in structs.asdict(event).items():
        if type(value) is str:
            setattr(event, name, storable(value))


def define(row: TaskRow, event: Event, raw: Raw) -> None:
    """Fills in the columns that an event of `scheduled` or `edited` decides."""
    definition = _decode_definition(raw)
    definition.has_args = bool(event.args)
    row.defined_revision, row.kind = event.revision, SCHEDULE if definition.overlap else None
    row.definition, row.payload = json.encode(definition).decode(), json_text(event.args or event.payload)
    row.tags = tags_column(definition.tags) if definition.tags else None
    if definition.target:
        target = _decode_target(definition.target)
        row.handler = text(target.name) if target.type == "handler" else None
        row.work = f"handler {row.handler}" if row.handler else work_of(definition.target)


def work_of(target: Raw) -> str | None:
    """None for a kind of target that only a later version knows."""
    try:
        return storable(_decode_whole_target(target).label())[:_WORK_CHARS_MAX]
    except (ValidationError, ValueError):
        return None


def text(value: str | None) -> str | None:
    return value and storable(value)


def json_text(value: Raw) -> str | None:
    """As text, since a database's JSON type would change its digits."""
    return str(value, "utf-8") if value and value != NO_PAYLOAD else None

"""The event that tells of a change to a task."""

from typing import Final

from msgspec import Raw, Struct, json

from dueline.core.state import LeasedTask, MessageTask, Row, ScheduleRow
from dueline_topics import Event, Failure, Task
from dueline_topics.messages import NO_PAYLOAD, Change

DEFINING: Final = frozenset({Change.SCHEDULED, Change.EDITED})
"""The changes whose events carry the task's definition."""
args_in: Final = json.Decoder(dict[str, Raw] | None).decode
"""Reads the payload of a task that `has_args`. One that has ended no longer has any."""
_FAILED_UNTRIED: Final = frozenset({Change.UNDELIVERABLE, Change.UPSTREAM_FAILED})


class Attempt(Struct, gc=False):
    """The attempt that a change begins or ends."""

    number: int
    worker: str | None
    started_at: int
    started_revision: int
    outcome: str | None = None
    error: str | None = None
    result: Raw | None = None
    logs: str | None = None
    took_ms: int | None = None


def event_of(row: Row, change: Change, attempt: Attempt | None = None) -> Event:
    """The event for a row that has just been through this change, but for its definition."""
    event = Event(
        change,
        row.task_id,
        row.tenant,
        row.queue,
        row.state,
        row.priority,
        row.execute_at,
        row.run_id,
        row.updated_at,
        row.revision,
        row.start_within_ms,
    )
    if type(row) is ScheduleRow:
        event.runs, event.skipped, event.missed = row.recurrence.totals()
        event.attempt = None if row.work is None else 0
        return event
    event.of_schedule = row.is_run
    if row.ties is not None:
        event.released_at = row.ties.released_at
    if type(row) is LeasedTask:
        event.attempt = row.attempt
        if attempt is not None:
            event.work, event.took_ms = row.work.target.label(), attempt.took_ms
            event.attempt, event.worker = attempt.number, attempt.worker
            event.started_at, event.started_revision = attempt.started_at, attempt.started_revision
            event.outcome, event.error, event.logs = attempt.outcome, attempt.error, attempt.logs
            if attempt.result is not None:
                event.result_json = attempt.result
        if row.wake_at is not None and row.due_at() is not None:
            event.retry_at = row.wake_at
    if change in _FAILED_UNTRIED:
        event.error = row.outcome()[1]
        target = row.work.target if type(row) is LeasedTask else row.message if type(row) is MessageTask else None
        event.work = None if target is None else target.label()
    return event


def add_call(record: Task | Event | Failure, row: Row, payload: bytes) -> None:
    """Fills in the task's target, and its payload or arguments."""
    record.payload_json = Raw(payload)
    if (type(row) is LeasedTask or type(row) is ScheduleRow) and (work := row.work) is not None:
        if work.has_args:
            record.payload_json, record.args_json = NO_PAYLOAD, args_in(payload)
        record.target = work.target.shown()
    elif type(row) is MessageTask or type(row) is ScheduleRow:
        record.target = row.message


def add_definition(record: Task | Event, row: Row, payload: bytes) -> None:
    """Fills in what the task was scheduled with."""
    add_call(record, row, payload)
    if (type(row) is LeasedTask or type(row) is ScheduleRow) and (work := row.work) is not None:
        record.retry, record.timeout_ms, record.lease_ms = work.retry, work.timeout_ms, work.lease_ms
    if (ties := row.ties) is not None:
        record.limits, record.on_failure = ties.limits or None, ties.on_failure or None
        record.tags = ties.tags
        record.if_failed = ties.after.if_failed if ties.after else None
    if type(row) is ScheduleRow:
        for name in row.recurrence.spec.__struct_fields__:
            if name != "priority":  # A reschedule may have changed it.
                setattr(record, name, getattr(row.recurrence.spec, name))

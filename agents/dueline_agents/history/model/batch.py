"""From records to rows. The rows come out the same in whatever order, and however often, the records are read."""

import logging
from typing import Final

from msgspec import DecodeError, Raw

from dueline._telemetry.causes import analyse
from dueline.core import measure_of
from dueline_agents.history.model import events
from dueline_agents.history.model.events import Event, json_text, text
from dueline_agents.history.model.merging import ATTEMPT, KEEP_FIRST, RUN, TASK, merge
from dueline_agents.history.model.rows import (
    AttemptRow,
    ChangeRow,
    FailureRow,
    RecordPosition,
    RejectionRow,
    RunRow,
    TagRow,
    TaskRow,
    cause_id,
    storable,
    tags_in,
)
from dueline_agents.history.model.sums import Sums
from dueline_topics.limits import TIME_MAX_MS
from dueline_topics.messages import FINAL, Change

_ZERO_BYTE: Final = rb"\u0000"  # JSON has no other way to spell it.
_FINAL: Final = frozenset(FINAL)
_BY_HAND: Final = frozenset(
    {Change.RESCHEDULED, Change.RETRIED, Change.PAUSED, Change.RESUMED, Change.EDITED, Change.INTERRUPTED}
)
_UNREADABLE: Final = (DecodeError, UnicodeDecodeError, RecursionError)

log = logging.getLogger("dueline.history")


class Batch:
    """The rows that some records make, merged by key.

    What cannot be read is logged and passed over, since it would be no more readable the next time.
    """

    def __init__(self) -> None:
        self.tasks: dict[tuple[str, str, str], TaskRow] = {}
        self.runs: dict[tuple[str, str, int, str], RunRow] = {}
        self.attempts: dict[tuple[str, str, int, str, int], AttemptRow] = {}
        self.rejections: dict[tuple[int, int, int], RejectionRow] = {}
        self.failures: dict[tuple[int, str, str, str, int], FailureRow] = {}
        self.changes: dict[tuple[str, str, int, str, int], ChangeRow] = {}
        self.tags: dict[tuple[str, str, str, str], TagRow] = {}
        self.sums: list[Sums] = []

    def add_events(self, value: bytes, record: RecordPosition) -> None:
        self.sums.append(sums := Sums(record))
        try:
            array = events.decode_array(value)
        except _UNREADABLE as error:
            log.warning("Skipped a record that is no array of events: %s", error)
            return
        may_have_zero = _ZERO_BYTE in value
        for raw in array:
            try:
                event = events.decode_event(raw)
                if may_have_zero and _ZERO_BYTE in bytes(raw):
                    events.make_storable(event)
                self._add_event(event, raw, sums)
            except _UNREADABLE as error:
                log.warning("Skipped an event that cannot be read: %s", error)

    def add_rejection(self, value: bytes, at_ms: int) -> None:
        try:
            each = events.decode_rejection(value)
        except _UNREADABLE as error:
            log.warning("Skipped a record that is no rejection: %s", error)
            return
        key = (min(max(at_ms, 0), TIME_MAX_MS), each.partition, each.offset)
        code, message = storable(each.error.code), storable(each.error.message)
        row = RejectionRow(*key, text(each.tenant), text(each.task_id), code, message, text(each.command))
        merge(self.rejections, key, row, KEEP_FIRST)

    def _add_event(self, event: Event, raw: Raw, sums: Sums) -> None:
        result, measure, cause = json_text(event.result), measure_of(event.type, event.state), None
        if measure == "failed":
            cause = self._add_failure(event, sums)
        if event.of_schedule:
            self._add_run(event, cause)
        else:
            self._add_task(event, raw, result, cause)
        if event.started_at is not None:
            self._add_attempt(event, event.started_at, result)
        if event.type in _BY_HAND:
            change = (event.tenant, event.task_id, event.at, event.run_id, event.revision)
            merge(self.changes, change, ChangeRow(*change, event.type, event.execute_at), KEEP_FIRST)
        sums.count(event, measure)

    def _add_failure(self, event: Event, sums: Sums) -> str:
        """Returns the id of its group."""
        cause, key = analyse(event.error), (event.at, event.tenant, event.task_id, event.run_id, event.revision)
        merge(self.failures, key, FailureRow(*key, event.queue, event.state, event.attempt, cause.line), KEEP_FIRST)
        sums.count_failure(event, group := cause_id(event.work, cause), cause)
        return group

    def _add_task(self, event: Event, raw: Raw, result: str | None, cause: str | None) -> None:
        """A group of columns that the event says nothing of keeps the revision 0, which never wins."""
        row = TaskRow(
            event.tenant,
            event.task_id,
            event.run_id,
            event.at,
            event.revision,
            event.state,
            event.queue,
            event.priority,
            event.execute_at,
            event.at,
            event.at if event.state in _FINAL else None,
            event.attempt,
            result,
        )
        if event.type in ("scheduled", "edited"):
            events.define(row, event, raw)
            for tag in tags_in(row.tags):
                key = (tag, row.tenant, row.task_id, row.run_id)
                self.tags[key] = TagRow(*key)
        if event.error or cause:
            row.error_revision, row.last_error, row.cause = event.revision, event.error, cause
        row.retry_at = event.retry_at
        merge(self.tasks, (row.tenant, row.task_id, row.run_id), row, TASK)

    def _add_run(self, event: Event, cause: str | None) -> None:
        key = (event.tenant, event.task_id, event.execute_at, event.run_id)
        row = RunRow(*key, event.revision, event.state, event.at, event.attempt, event.error, cause)
        merge(self.runs, key, row, RUN)

    def _add_attempt(self, event: Event, started_at: int, result: str | None) -> None:
        row = AttemptRow(
            event.tenant,
            event.task_id,
            started_at,
            event.run_id,
            event.started_revision,
            event.of_schedule,
            event.attempt,
            event.execute_at,
            event.worker,
            "canceled" if (event.outcome, event.state) == ("failed", "canceled") else event.outcome,
            None if event.type == "started" else event.at,
            result,
            event.error,
            event.logs,
        )
        merge(self.attempts, (row.tenant, row.task_id, started_at, row.run_id, row.revision), row, ATTEMPT)

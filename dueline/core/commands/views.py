"""A task as `get` shows it."""

from dataclasses import dataclass
from typing import Final

from msgspec import Raw, json

from dueline.core.apps import Apps
from dueline.core.dispatch import FlowControl
from dueline.core.graphs import Dependencies, Followers
from dueline.core.limits import claim_of
from dueline.core.output import OutputBuffer
from dueline.core.schedules import Timetable, why_stalled
from dueline.core.state import LeasedTask, Row, ScheduleRow, run_key
from dueline.core.tasks import TaskStore, add_definition
from dueline_topics import Get, OpenRun, Reply, Results, State, Task
from dueline_topics.limits import RESULT_PAGE_BYTES_MAX
from dueline_topics.messages import FINAL, NO_PAYLOAD, WAITING, Progress
from dueline_topics.messages.notes import Locate

_NEXT_TIMES: Final = 5
_STARTED: Final = (State.RUNNING, State.SUCCEEDED, State.FAILED)


@dataclass(frozen=True, slots=True)
class TaskViews:
    """Turns a row into the `Task` of a reply, with what it waits for and, for a schedule, its runs."""

    store: TaskStore
    apps: Apps
    flow: FlowControl
    dependencies: Dependencies
    followers: Followers
    output: OutputBuffer

    def get(self, row: Row, command: Get, now_ms: int) -> Reply | None:
        """None if the task waits for a permit. Only the key's partition knows its place, so that one replies."""
        task = self._task(row, now_ms)
        runs = (self.store.require(run_key(row.key(), run_id)) for run_id in row.open_runs)
        if command.reply_to is not None and (claim := claim_of(row) or next(filter(None, map(claim_of, runs)), None)):
            locate = Locate(row.tenant, claim.gate.ledger, claim, command.reply_to, command.command_id, task)
            self.output.post(locate, len(json.encode(task)))
            return None
        self.output.size_bytes += row.payload_size() + len(task.result_json) + len(task.last_error or "")
        return Reply(command.command_id, True, task=task)

    def results(self, row: Row, command: Results) -> Reply:
        self.output.size_bytes += RESULT_PAGE_BYTES_MAX
        return Reply(command.command_id, True, page=self.dependencies.page(row, command.cursor))

    def _task(self, row: Row, now_ms: int) -> Task:
        if (type(row) is LeasedTask and row.state in WAITING) or (type(row) is ScheduleRow and row.state not in FINAL):
            row = self.apps.settled(row)
        task = Task(
            task_id=row.task_id,
            tenant=row.tenant,
            queue=row.queue,
            state=row.state,
            priority=row.priority,
            execute_at=row.next_at(),
            run_id=row.run_id,
            created_at=row.created_at,
            updated_at=row.updated_at,
            attempt=0,
            start_within_ms=row.start_within_ms,
            waiting_for=self._waiting_for(row, now_ms),
            progress=self._progress(row),
            stopping=_is_stopping(row),
        )
        add_definition(task, row, self.store.payload(row))
        self._add_ties(task, row)
        if type(row) is LeasedTask and row.state in _STARTED and row.attempt:
            task.started_at = row.since
        if type(row) is not ScheduleRow:
            _add_attempt(task, *row.outcome())
            return task
        task.runs, task.skipped, task.missed = row.recurrence.totals()
        if (last := row.recurrence.last) is not None:
            task.last_run_at, task.last_outcome = last.execute_at, last.state
            _add_attempt(task, last.attempt, last.error, last.result)
        for run_id in row.open_runs:
            self._add_open_run(task, self.store.require(run_key(row.key(), run_id)), now_ms)
        if cause := why_stalled(row):
            task.waiting_for, task.last_error = "timezone", cause
        elif task.execute_at is not None:
            task.next_times = Timetable.of(row).foresee(_NEXT_TIMES)
        return task

    def _add_ties(self, task: Task, row: Row) -> None:
        if row.state not in FINAL:
            task.limits, task.on_failure = self.apps.limits_of(row) or None, self.apps.on_failure_of(row) or None
        if after := row.after():
            task.after, task.upstream_failed = self.dependencies.named(row, after), after.error is not None
            task.awaited = self.dependencies.awaited(row, after) if row.hold() == "tasks" else None
        task.followers = self.followers.related(row) if row.followers() else None
        task.rerun_at = row.ties.rerun_at if row.ties else None

    def _waiting_for(self, row: Row, now_ms: int) -> str | None:
        if hold := row.hold():
            return hold
        if type(row) is ScheduleRow and row.abandon_at is not None and row.state is State.PENDING:
            return "worker"
        if (due_at := row.due_at()) is not None:
            return self.flow.waiting_for(row.line()) if due_at <= now_ms else None
        if row.state is State.DISPATCHED:
            return "resume" if self.flow.is_paused(row.queue) else "worker"
        return None

    def _progress(self, row: Row) -> Progress | None:
        lease = self.store.get_lease(row.key()) if row.state is State.RUNNING else None
        return lease.progress if lease else None

    def _add_open_run(self, task: Task, row: Row, now_ms: int) -> None:
        attempt, error, _ = row.outcome()
        task.open_runs += (OpenRun(row.run_id, row.state, row.execute_at, attempt),)
        task.waiting_for = task.waiting_for or self._waiting_for(row, now_ms)
        task.progress = self._progress(row) or task.progress
        task.stopping |= _is_stopping(row)
        if attempt:
            task.attempt, task.last_error = attempt, error or task.last_error


def _is_stopping(row: Row) -> bool:
    return type(row) is LeasedTask and row.state is State.RUNNING and row.is_interrupted


def _add_attempt(task: Task, attempt: int, error: str | None, result: bytes | None) -> None:
    task.attempt, task.last_error, task.result_json = attempt, error, Raw(result) if result else NO_PAYLOAD

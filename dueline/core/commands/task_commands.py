"""The rules for every command that names a task."""

from dataclasses import dataclass
from typing import Final, assert_never

from msgspec.structs import replace

from dueline.core.commands.admission import TOO_FAR, Admission, execute_at, in_the_way
from dueline.core.commands.debouncing import Debouncing
from dueline.core.commands.views import TaskViews
from dueline.core.dispatch import Leases
from dueline.core.inputs import Record
from dueline.core.output import Answer, OutputBuffer
from dueline.core.policy import Policy
from dueline.core.schedules import ScheduleChanges, ScheduleRuns, why_stalled
from dueline.core.state import SOURCES, LeasedTask, OneOff, Row, ScheduleRow, row_key, run_key, tied
from dueline.core.tasks import TaskWriter
from dueline_topics import (
    Cancel,
    Code,
    Finish,
    Get,
    Heartbeat,
    Pause,
    Refusal,
    Reschedule,
    Results,
    Resume,
    RetryTask,
    Schedule,
    Start,
    State,
    TaskCommand,
    Trigger,
)
from dueline_topics.limits import TIME_MAX_MS
from dueline_topics.messages import FINAL, Change

_Change = Reschedule | Cancel | RetryTask | Pause | Resume | Trigger
_HOW_TO_REVIVE: Final = "retry the first step that has failed, or if that cannot be retried, schedule the steps again"


@dataclass(frozen=True, slots=True)
class TaskCommands:
    """Applies and answers the commands for tasks that this partition owns."""

    writer: TaskWriter
    admission: Admission
    leases: Leases
    runs: ScheduleRuns
    schedules: ScheduleChanges
    debouncing: Debouncing
    views: TaskViews
    output: OutputBuffer
    policy: Policy

    def apply(self, command: TaskCommand, origin: Record, now_ms: int) -> None:
        """`origin` is the command's record where it was first appended. Being forwarded or parked makes none late."""
        if (answer := self._answer(command, origin, now_ms)) is not None:
            self.output.answer(command, origin, answer)

    def _answer(self, command: TaskCommand, origin: Record, now_ms: int) -> Answer | None:
        """None if it is answered later, or by another partition."""
        key = row_key(command.tenant, command.task_id)
        at_ms = now_ms if self.policy.manual_clock else origin.appended_ms
        row = self.writer.current(key, now_ms, at_ms)
        if type(command) is Schedule:
            return self.admission.admit(key, row, command, origin, at_ms, now_ms)
        if (
            row
            and row.open_runs
            and isinstance(command, Start | Heartbeat | Finish | Cancel)
            and command.run_id in row.open_runs
        ):
            run = self.writer.current(key := run_key(key, command.run_id), now_ms, at_ms)
            answer = self._act_on(key, run, command, origin, at_ms, now_ms)
            self.runs.close_ended()
            return answer
        return self._act_on(key, row, command, origin, at_ms, now_ms)

    def _act_on(
        self,
        key: bytes,
        row: Row | None,
        command: Start | Heartbeat | Finish | Get | Results | _Change,
        origin: Record,
        at_ms: int,
        now_ms: int,
    ) -> Answer | None:
        if row is None:
            return Refusal(Code.NOT_FOUND, f"there is no task {command.task_id!r}")
        if type(command) is Start:
            return self.leases.start(key, row, command, origin.unique_id(), origin.appended_ms, now_ms)
        if type(command) is Finish:
            return self.leases.finish(key, row, command, now_ms)
        match command:
            case Heartbeat():
                return self.leases.heartbeat(key, row, command, now_ms)
            case Get():
                return self.views.get(row, command, now_ms)
            case _ if command.run_id not in (None, row.run_id):
                return _not_that_task(row, command.run_id)
            case Results():
                return self.views.results(row, command)
            case Reschedule() if execute_at(command, at_ms) > TIME_MAX_MS:
                return TOO_FAR
        if type(row) is not ScheduleRow:
            return self._change_one_off(key, row, command, at_ms, now_ms)
        return self._change_schedule(key, row, command, origin, at_ms, now_ms)

    def _change_one_off(self, key: bytes, row: OneOff, command: _Change, at_ms: int, now_ms: int) -> Row | Refusal:
        match command:
            case Reschedule():
                change, state = Change.RESCHEDULED, State.PENDING
                updated = replace(row, execute_at=execute_at(command, at_ms), priority=_priority(row, command))
                if type(updated) is LeasedTask:
                    updated = replace(updated, wake_at=None, lease_token=None, worker=None)
            case Cancel() if row.state is State.RUNNING:
                return self._cancel_running(key, row, command, now_ms)
            case RetryTask() if error := row.upstream_error():
                return Refusal(Code.INVALID, f"task {row.task_id!r} has never run: {error}; {_HOW_TO_REVIVE}")
            case Cancel() if (after := row.after()) and after.error:  # Or a retry of that task would still run it.
                called_off = tied(row, after=replace(after, error=None))
                return self.writer.transition(key, row, Change.CANCELED, State.CANCELED, now_ms, called_off)
            case Cancel():
                change, state, updated = Change.CANCELED, State.CANCELED, row
            case RetryTask():
                change, state = Change.RETRIED, State.PENDING
                updated = replace(row, execute_at=now_ms, forget_at=None)
                if type(updated) is LeasedTask:
                    updated = replace(updated, attempt=0, wake_at=None)
            case Pause() | Resume() | Trigger():
                return Refusal(Code.INVALID, f"task {row.task_id!r} is not recurring; move it with `reschedule`")
            case _:
                assert_never(command)
        if row.state not in SOURCES[change]:
            return in_the_way(row)
        return self.writer.transition(key, row, change, state, now_ms, updated)

    def _cancel_running(self, key: bytes, row: OneOff, command: Cancel, now_ms: int) -> Row | Refusal:
        if rerun := self.debouncing.take(row):
            self.writer.save(key, row, tied(row, rerun_at=None))
        if command.interrupt:
            return self.leases.stop(key, now_ms, interrupt=True)
        refusal = in_the_way(row)
        return Refusal(refusal.code, f"{refusal.message}; its further run is called off") if rerun else refusal

    def _change_schedule(
        self, key: bytes, row: ScheduleRow, command: _Change, origin: Record, at_ms: int, now_ms: int
    ) -> Row | Refusal:
        match command:
            case Cancel() if row.state not in FINAL or (command.interrupt and row.open_runs):
                return self.schedules.end(key, row, Change.CANCELED, now_ms, interrupt=command.interrupt)
            case Resume() if (
                row.state is State.CANCELED and row.declaration and not why_stalled(replace(row, state=State.PENDING))
            ):
                return self.admission.revive(key, row, origin.unique_id(), now_ms)
            case _ if row.state in FINAL:
                return in_the_way(row)
            case Reschedule() | Pause() | Resume() if cause := why_stalled(row):
                return Refusal(Code.INVALID, cause)
            case Reschedule():
                to_ms = max(at_ms, execute_at(command, at_ms))
                return self.schedules.move_next(key, row, to_ms, _priority(row, command), now_ms)
            case Pause():
                return self.schedules.pause(key, row, at_ms, now_ms)
            case Resume():
                return self.schedules.resume(key, row, at_ms, now_ms)
            case Trigger():
                return self.schedules.trigger(key, row, origin.unique_id(), now_ms)
            case _:
                return Refusal(Code.INVALID, f"task {row.task_id!r} is recurring; run it again with `trigger`")


def _not_that_task(row: Row, run_id: str | None) -> Refusal:
    if type(row) is not ScheduleRow:
        return Refusal(Code.NOT_FOUND, f"that task has ended, and another has the id {row.task_id!r} now")
    if run_id in row.open_runs:
        return Refusal(Code.INVALID, "only `cancel` can name one run of a schedule")
    return Refusal(Code.NOT_FOUND, f"that run has ended, or else another task has the id {row.task_id!r} now")


def _priority(row: Row, command: Reschedule) -> int:
    return row.priority if command.priority is None else command.priority

"""What a `schedule` command does: it takes an id, edits the schedule that has it, or is refused."""

from dataclasses import dataclass
from typing import Final

from msgspec import UNSET, json
from msgspec.structs import replace

from dueline.core.apps import Apps
from dueline.core.commands import idempotency
from dueline.core.commands.debouncing import Debouncing
from dueline.core.graphs import Dependencies
from dueline.core.inputs import Record
from dueline.core.output import Answer, OutputBuffer
from dueline.core.policy import Policy
from dueline.core.schedules import ScheduleChanges, ScheduleRuns, Timetable, spec_of
from dueline.core.state import RETRY_DEFAULT, After, OneOff, PlainTask, Row, ScheduleRow, Ties, WorkSpec, row_key, tied
from dueline.core.state.side_rows import Rerun
from dueline.core.tasks import TaskStore, TaskWriter
from dueline_topics import Code, HandlerTarget, MessageTarget, Refusal, Reschedule, Schedule, State, WebhookTarget
from dueline_topics.limits import TIME_MAX_MS
from dueline_topics.messages import FINAL, LEASE_MS_DEFAULT, WEBHOOK_TIMEOUT_MS_DEFAULT, Change
from dueline_topics.messages.notes import Alert

_PENDING: Final = State.PENDING
_FIRST_REVISION: Final = 1
_SCHEDULED: Final = Change.SCHEDULED
TOO_FAR: Final = Refusal(Code.INVALID, "`delay_ms` ends past the year 9999")


@dataclass(frozen=True, slots=True)
class Admission:
    """Decides whether a `schedule` command may have its id, and stores the task if so."""

    store: TaskStore
    writer: TaskWriter
    apps: Apps
    runs: ScheduleRuns
    schedules: ScheduleChanges
    dependencies: Dependencies
    debouncing: Debouncing
    output: OutputBuffer
    policy: Policy

    def admit(self, key: bytes, old: Row | None, command: Schedule, origin: Record, at_ms: int, now_ms: int) -> Answer:
        new = self._row_of(command, origin.unique_id(), origin.traceparent, at_ms, now_ms)
        if command.idempotency_key is None:
            return self._place(key, old, new, command, at_ms)
        receipts = idempotency.unexpired(old.receipts, self.policy, now_ms) if old else ()
        if (first := idempotency.answer_from(receipts, command)) is not None:
            return first
        if old is None:  # Nearly always it is stored as it is, and so needs no second write for its receipt.
            new = replace(new, receipts=(idempotency.receipt_for(command, now_ms, new),))
        answer = self._place(key, old, new, command, at_ms)
        if (old is not None or answer is not new) and (row := self.store.get(key)):
            self.writer.set_receipts(key, row, (*receipts, idempotency.receipt_for(command, now_ms, answer)))
        return answer

    def admit_declared(
        self, key: bytes, old: Row | None, command: Schedule, declaration: bytes, run_id: str, now_ms: int
    ) -> Row | Refusal:
        """For the command of a schedule that an app declares."""
        new = self._row_of(command, run_id, None, now_ms, now_ms)
        return self._place(key, old, replace(new, declaration=declaration), command, now_ms)

    def admit_alert(self, note: Alert, now_ms: int) -> None:
        """For the task of an `on_failure` handler. It has no such handler itself, so failures cannot go round."""
        command = Schedule(
            note.subject, target=HandlerTarget(note.handler), payload=note.failure_json, tenant=note.tenant
        )
        new = tied(self._row_of(command, note.run_id, note.traceparent, now_ms, now_ms), on_failure="")
        key = row_key(note.tenant, note.subject)
        self._place(key, self.writer.current(key, now_ms), new, command, now_ms)

    def admit_rerun(self, key: bytes, old: Row, rerun: Rerun) -> None:
        new = replace(rerun.row, created_at=old.updated_at, updated_at=old.updated_at)
        self.output.destinations.add(new.destination())
        if old.state in FINAL:
            self._create(key, old, new, rerun.after)
        else:
            self._absorb(key, old, new, rerun.after)

    def revive(self, key: bytes, canceled: ScheduleRow, run_id: str, now_ms: int) -> Row:
        """Starts a declared schedule anew. It then catches up with whatever its app has changed meanwhile."""
        table = Timetable.begin(canceled.tenant, canceled.task_id, canceled.recurrence.spec, now_ms)
        new = replace(canceled, state=_PENDING, run_id=run_id, created_at=now_ms, updated_at=now_ms, forget_at=None)
        self.apps.changes += 1
        return self._create(key, canceled, replace(new, recurrence=table.stored(), execute_at=table.next_at or now_ms))

    def _row_of(self, command: Schedule, run_id: str, traceparent: bytes | None, at_ms: int, now_ms: int) -> Row:
        """The row that the command would make of a free id."""
        queue, priority, target = command.queue_or_default(), command.priority, _target_of(command)
        if type(target) is WorkSpec and (handler := target.handler()):
            queue = command.queue or self.apps.queue_of(handler)
            if settings := self.apps.settings_of(handler, queue):
                priority, target = settings.priority if priority is None else priority, target.under(settings)
        # With over 12 keywords here, CPython would pass them in a dict, which takes five times as long.
        task = PlainTask(
            command.tenant,
            command.task_id,
            _FIRST_REVISION,
            _PENDING,
            queue,
            priority or 0,
            execute_at=execute_at(command, at_ms),
            start_within_ms=command.start_within_ms,
            run_id=run_id,
            created_at=now_ms,
            updated_at=now_ms,
            forget_at=None,
            receipts=(),
            open_runs=(),
            traceparent=traceparent,
            payload=bytes(command.payload) if command.args is None else json.encode(command.args),
            ties=_ties_of(command),
            is_run=False,
        )
        if command.cron is UNSET and command.every_ms is UNSET:
            return task if target is None else task.aimed_at(target)
        table = Timetable.begin(command.tenant, command.task_id, spec_of(command, task.priority), at_ms)
        task = replace(task, execute_at=table.next_at or at_ms, start_within_ms=None)
        return task.recurring(table.stored(), target)

    def _keep(self, old: ScheduleRow, new: Row, command: Schedule) -> Row | Refusal | None:
        """The answer, if the schedule that has the id stays as it is: it is unchanged, or it is a live app's."""
        if old.abandon_at is not None or (type(new) is ScheduleRow and new.declaration is not None):
            return None
        if type(new) is ScheduleRow and command.on_conflict == "replace" and self.schedules.is_unchanged(old, new):
            return old
        return None if old.declaration is None else _owned_by_an_app(old)

    def _place(self, key: bytes, old: Row | None, new: Row, command: Schedule, at_ms: int) -> Row | Refusal:
        if type(old) is ScheduleRow and (kept := self._keep(old, new, command)) is not None:
            return kept
        if type(command.target) is MessageTarget and (
            cause := self.policy.topics.refusal(new.tenant, command.target.topic)
        ):
            return Refusal(Code.FORBIDDEN, cause)
        if new.execute_at > TIME_MAX_MS:
            return TOO_FAR
        if type(new) is ScheduleRow and new.recurrence.next_at is None:
            field, limit = "cron" if command.cron else "every_ms", " before `end_at`" * (command.end_at is not None)
            return Refusal(Code.INVALID, f"no time of this `{field}` is to come{limit}")
        if old is not None and old.state not in FINAL and command.on_conflict == "reject":
            return Refusal(Code.ALREADY_EXISTS, f"task {old.task_id!r} is already {old.state}")
        self.output.destinations.add(new.destination())
        if command.on_conflict == "debounce" and type(new) is not ScheduleRow:
            return self._debounce(key, old, new, command, at_ms)
        if old is None or old.state in FINAL:
            return self._create(key, old, new, command.after)
        return in_the_way(old) if old.state is State.RUNNING else self._replace(key, old, new, command.after, at_ms)

    def _debounce(self, key: bytes, old: Row | None, new: OneOff, command: Schedule, at_ms: int) -> Row | Refusal:
        if old is None or old.state in FINAL:
            return self._create(key, old, self.debouncing.in_burst(None, new, command, at_ms), command.after)
        if type(old) is ScheduleRow:
            return Refusal(Code.ALREADY_EXISTS, f"{old.task_id!r} is a schedule, which cannot be debounced")
        new = self.debouncing.in_burst(old, new, command, at_ms)
        if self.debouncing.is_under_way(old, command, at_ms):
            self.debouncing.keep(key, old, new, command.after)
            return new
        return self._absorb(key, old, new, command.after)

    def _absorb(self, key: bytes, old: Row, new: OneOff, after: list[str] | None) -> Row:
        """The new task stands for the old one, so the followers now wait for it."""
        if followers := old.followers():
            self.writer.save(key, old, old := tied(old, followers=0))
        return self._replace(key, old, tied(new, followers=followers), after, new.created_at)

    def _replace(self, key: bytes, old: Row, new: Row, after: list[str] | None, at_ms: int) -> Row:
        if type(old) is not ScheduleRow:
            old = self.writer.transition(key, old, Change.REPLACED, State.CANCELED, new.created_at)
        elif type(new) is not ScheduleRow:
            old = self.schedules.end(key, old, Change.REPLACED, new.created_at)
        else:
            old = self.runs.on_time(key, old, at_ms)  # A time that came before the edit is still owed its run.
            if old.state not in FINAL:
                return self.schedules.edit(key, old, new, at_ms)
        return self._create(key, old, new, after)

    def _create(self, key: bytes, ended: Row | None, new: Row, after: list[str] | None = None) -> Row:
        """A canceled schedule's runs may still be running. They stay with the id."""
        if ended is not None:
            receipts = idempotency.unexpired(ended.receipts, self.policy, new.created_at)
            new = replace(new, revision=ended.revision + 1, receipts=receipts, open_runs=ended.open_runs)
        new = self.writer.create(key, ended, new, _SCHEDULED)
        if after:
            self.dependencies.begin(new, after)
        return new


def execute_at(command: Schedule | Reschedule, at_ms: int) -> int:
    if isinstance(command.execute_at, int):
        return command.execute_at
    return at_ms if command.delay_ms is UNSET else at_ms + command.delay_ms


def in_the_way(row: Row) -> Refusal:
    """Why a task in this state cannot take a change."""
    if row.state in FINAL:
        return Refusal(Code.ALREADY_FINISHED, f"task {row.task_id!r} has already ended as {row.state}")
    if row.state is State.RUNNING:
        return Refusal(Code.ALREADY_RUNNING, f"task {row.task_id!r} is running")
    return Refusal(Code.ALREADY_EXISTS, f"task {row.task_id!r} is still {row.state}")


def _target_of(command: Schedule) -> WorkSpec | MessageTarget | None:
    target = command.target
    if target is None or type(target) is MessageTarget:
        return target
    retry, timeout_ms, lease_ms = command.retry, command.timeout_ms, command.lease_ms
    inherits = (retry is None, timeout_ms is None, lease_ms is None) if type(target) is HandlerTarget else None
    timeout_ms = timeout_ms or (WEBHOOK_TIMEOUT_MS_DEFAULT if type(target) is WebhookTarget else None)
    has_args = command.args is not None
    return WorkSpec(target, retry or RETRY_DEFAULT, timeout_ms, lease_ms or LEASE_MS_DEFAULT, has_args, inherits)


def _ties_of(command: Schedule) -> Ties | None:
    if command.limits is None and command.on_failure is None and not (command.after or command.tags):
        return None
    count = len(command.after or ())
    after = After(command.if_failed or "fail", count, awaited=count) if count else None
    limits = None if command.limits is None else tuple(command.limits)
    return Ties(limits, command.on_failure, after, tags=command.tags or None)


def _owned_by_an_app(row: ScheduleRow) -> Refusal:
    remedy = "it was canceled, and `resume` starts it again" if row.state in FINAL else "change it there, or `pause` it"
    return Refusal(Code.ALREADY_EXISTS, f"live workers declare the schedule {row.task_id!r} in their code; {remedy}")

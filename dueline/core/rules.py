"""What applications' commands do to a task. Refusals are values: input that raised would raise on every replay."""

from typing import Final, assert_never

from msgspec import UNSET, Raw
from msgspec.structs import replace

from dueline.core import idempotency, runs
from dueline.core.journal import Journal
from dueline.core.record import Record
from dueline.core.rows import Receipt, Row, Tracking, row_key
from dueline.core.transitions import FINAL, SOURCES
from dueline_topics import (
    Cancel,
    Code,
    Finish,
    Get,
    Heartbeat,
    Refusal,
    Reply,
    Reschedule,
    Retry,
    RetryTask,
    Schedule,
    Start,
    State,
    Task,
    TaskCommand,
)
from dueline_topics.commands import LEASE_MS_DEFAULT, NO_PAYLOAD
from dueline_topics.limits import TIME_MAX_MS
from dueline_topics.records import Change

_PENDING: Final = State.PENDING
_TOO_FAR: Final = Refusal(Code.INVALID, "`delay_ms` ends past the year 9999")


def apply(journal: Journal, command: TaskCommand, origin: Record, now_ms: int) -> Reply | Refusal:
    """`origin` is the command's record where it was first appended. Being forwarded or parked does not make it late."""
    key = row_key(command.tenant, command.task_id)
    has_waited = origin.appended_ms < now_ms and not journal.policy.manual_clock
    row = journal.current(key, origin.appended_ms if has_waited else now_ms)
    if isinstance(command, Schedule):
        return _schedule(journal, key, row, command, origin, now_ms)
    if row is None:
        return Refusal(Code.NOT_FOUND, f"there is no task {command.task_id!r}")
    fields: dict[str, object]
    match command:
        case Start():
            return runs.start(journal, key, row, command, origin.unique_id(), now_ms)
        case Finish():
            return runs.finish(journal, key, row, command, now_ms)
        case Heartbeat():
            return runs.heartbeat(journal, key, row, command, now_ms)
        case Get():
            return _show(journal, row, command, now_ms)
        case Reschedule():
            execute_at = _execute_at(journal, command, origin, now_ms)
            if execute_at > TIME_MAX_MS:
                return _TOO_FAR
            priority = row.priority if command.priority is None else command.priority
            run = row.run and replace(row.run, wake_at=None)
            change, state = Change.RESCHEDULED, _PENDING
            fields = {"execute_at": execute_at, "priority": priority, "run": run}
        case Cancel() if command.interrupt and row.run and row.state is State.RUNNING:
            change, state, fields = Change.INTERRUPTED, State.RUNNING, {"run": replace(row.run, is_interrupted=True)}
        case Cancel():
            change, state, fields = Change.CANCELED, State.CANCELED, {}
        case RetryTask():
            run = row.run and replace(row.run, attempt=0, wake_at=None)
            change, state, fields = Change.RETRIED, _PENDING, {"execute_at": now_ms, "forget_at": None, "run": run}
        case _:
            assert_never(command)
    if row.state not in SOURCES[change]:
        return _in_the_way(row)
    return journal.move(key, row, change, state, now_ms, **fields).as_reply(command.command_id)


def _schedule(
    journal: Journal, key: bytes, old: Row | None, command: Schedule, origin: Record, now_ms: int
) -> Reply | Refusal:
    execute_at = _execute_at(journal, command, origin, now_ms)
    if execute_at > TIME_MAX_MS:
        return _TOO_FAR
    run_id = origin.unique_id()
    answer: Reply | Refusal = Reply(command.command_id, True, None, command.task_id, _PENDING, execute_at, run_id)
    receipts: tuple[Receipt, ...] = ()
    if old is not None:
        keep_ms = journal.policy.keep_idempotency_keys_ms
        receipts = tuple(receipt for receipt in old.receipts if now_ms < receipt.at_ms + keep_ms)
        if old.state not in FINAL and command.on_conflict == "reject":
            answer = Refusal(Code.ALREADY_EXISTS, f"task {old.task_id!r} is already {old.state}")
        elif old.state is State.RUNNING:
            answer = _in_the_way(old)

    if command.idempotency_key is not None:
        if (first := idempotency.answer_from(receipts, command)) is not None:
            return first
        receipts += (idempotency.receipt_for(command, now_ms, answer),)
    if old is not None and isinstance(answer, Refusal):
        if command.idempotency_key is not None:
            journal.amend(key, old, replace(old, receipts=receipts))
        return answer
    if old is not None and old.state not in FINAL:
        old = journal.move(key, old, Change.REPLACED, State.CANCELED, now_ms)

    run = None
    if command.target is not None:
        run = Tracking(
            command.target, command.retry or Retry(), command.timeout_ms, command.lease_ms or LEASE_MS_DEFAULT
        )
    row = Row(
        tenant=command.tenant,
        task_id=command.task_id,
        revision=old.revision + 1 if old else 1,
        state=_PENDING,
        queue=command.queue,
        priority=command.priority,
        execute_at=execute_at,
        start_within_ms=command.start_within_ms,
        run_id=run_id,
        created_at=now_ms,
        updated_at=now_ms,
        forget_at=None,
        receipts=receipts,
        traceparent=origin.traceparent,
        payload=bytes(command.payload),
        run=run,
    )
    journal.begin(key, old, row, command.payload)
    journal.outbox.outlets.add(row.outlet())
    return answer


def _show(journal: Journal, row: Row, command: Get, now_ms: int) -> Reply:
    task = Task(
        task_id=row.task_id,
        tenant=row.tenant,
        queue=row.queue,
        state=row.state,
        priority=row.priority,
        execute_at=row.execute_at,
        run_id=row.run_id,
        created_at=row.created_at,
        updated_at=row.updated_at,
        attempt=0,
        start_within_ms=row.start_within_ms,
        payload_json=Raw(row.payload),
    )
    if (due_at := row.due_at()) is not None:
        task.execute_at = due_at
        task.waiting_for = journal.gates.waiting_for(row.outlet()) if due_at <= now_ms else None
    elif row.state is State.DISPATCHED:
        task.waiting_for = "resume" if journal.gates.is_paused(row.queue) else "worker"
    if (run := row.run) is not None:
        task.target, task.retry, task.timeout_ms, task.lease_ms = run.target, run.retry, run.timeout_ms, run.lease_ms
        task.attempt, task.last_error = run.attempt, run.last_error
        task.result_json = Raw(run.result) if run.result else NO_PAYLOAD
    journal.outbox.size_bytes += len(row.payload) + len(task.result_json) + len(task.last_error or "")
    return Reply(command.command_id, True, task=task)


def _execute_at(journal: Journal, command: Schedule | Reschedule, origin: Record, now_ms: int) -> int:
    if isinstance(command.execute_at, int):
        return command.execute_at
    from_ms = now_ms if journal.policy.manual_clock else origin.appended_ms
    return from_ms if command.delay_ms is UNSET else from_ms + command.delay_ms


def _in_the_way(row: Row) -> Refusal:
    """Why a task in this state cannot take a change."""
    if row.state in FINAL:
        return Refusal(Code.ALREADY_FINISHED, f"task {row.task_id!r} has already ended as {row.state}")
    if row.state is State.RUNNING:
        return Refusal(Code.ALREADY_RUNNING, f"task {row.task_id!r} is running")
    return Refusal(Code.ALREADY_EXISTS, f"task {row.task_id!r} is still {row.state}")

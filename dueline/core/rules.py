"""What each command, and the passing of time, does to a task."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Final, assert_never

from msgspec import UNSET, Raw, json
from msgspec.structs import replace

from dueline.core.outbox import Outbox
from dueline.core.policy import Policy
from dueline.core.record import Record
from dueline.core.rows import Receipt, Row, row_key
from dueline.core.tasks import Tasks
from dueline_topics import (
    Cancel,
    Code,
    Event,
    Execution,
    Get,
    Refusal,
    Reply,
    Reschedule,
    Schedule,
    State,
    Task,
    TaskCommand,
)
from dueline_topics.commands import NO_PAYLOAD
from dueline_topics.limits import IDEMPOTENCY_KEYS_MAX, TIME_MAX_MS
from dueline_topics.records import Change

# Looking up an enum's member costs as much as three calls, and these are needed for every task.
_PENDING: Final = State.PENDING
_SCHEDULED: Final = Change.SCHEDULED
_EMITTED: Final = (State.EMITTED, Change.EMITTED)

_NO_PAYLOAD: Final = bytes(NO_PAYLOAD)
_TOO_FAR: Final = Refusal(Code.INVALID, "`delay_ms` ends past the year 9999")


class Rules:
    """One cycle's decisions. Refusals are values: input that raised would raise again on every replay."""

    def __init__(self, tasks: Tasks, policy: Policy, outbox: Outbox, open_queues: Mapping[str, bool]) -> None:
        self._tasks = tasks
        self._policy = policy
        self._outbox = outbox
        self._open_queues = open_queues

    def apply(self, command: TaskCommand, origin: Record, now_ms: int) -> Reply | Refusal:
        """`origin` is the command's record where it was first appended."""
        key = row_key(command.tenant, command.task_id)
        row = self.current(key, now_ms)
        if isinstance(command, Schedule):
            return self._schedule(key, row, command, origin, now_ms)
        if row is None:
            return Refusal(Code.NOT_FOUND, f"there is no task {command.task_id!r}")
        if isinstance(command, Get):
            return self._show(row, command, now_ms)
        if row.state is not _PENDING:
            return Refusal(Code.ALREADY_FINISHED, f"task {row.task_id!r} has already ended as {row.state}")
        match command:
            case Reschedule():
                return self._reschedule(key, row, command, origin, now_ms)
            case Cancel():
                return _accepted(command, self._end(key, row, State.CANCELED, Change.CANCELED, now_ms))
            case _:
                assert_never(command)

    def emit(self, tenant: str, task_id: str, now_ms: int) -> None:
        key = row_key(tenant, task_id)
        row = self._tasks.get(key)
        assert row is not None, "a ready heap holds only pending tasks"
        execution = Execution(
            task_id, tenant, row.queue, row.priority, row.execute_at, now_ms, row.run_id, payload_json=Raw(row.payload)
        )
        self._outbox.executions.append((execution, row.traceparent))
        self._outbox.size_bytes += len(row.payload)
        self._end(key, row, *_EMITTED, now_ms)

    def current(self, key: bytes, now_ms: int) -> Row | None:
        """The row, expired or forgotten first if it is time, so that no answer depends on how late a timer is."""
        row = self._tasks.get(key)
        if row is None:
            return None
        if row.forget_at is not None and row.forget_at <= now_ms:
            self._tasks.delete(key, row)
            return None
        if row.state is _PENDING and _is_too_late(row, now_ms):
            return self._end(key, row, State.EXPIRED, Change.EXPIRED, now_ms)
        return row

    def _schedule(self, key: bytes, old: Row | None, command: Schedule, origin: Record, now_ms: int) -> Reply | Refusal:
        execute_at = self._execute_at(command, origin, now_ms)
        if execute_at > TIME_MAX_MS:
            return _TOO_FAR
        is_pending = old is not None and old.state is _PENDING
        is_taken = is_pending and command.on_conflict == "reject"
        run_id = f"{origin.appended_ms:x}-{origin.partition:x}-{origin.offset:x}"
        receipts = self._live_receipts(old, now_ms) if old else ()

        if command.idempotency_key is not None:
            if (answer := _answer_from(receipts, command)) is not None:
                return answer
            accepted_run = None if is_taken else run_id
            receipts += (Receipt(command.idempotency_key, _digest(command), now_ms, accepted_run, execute_at),)
            if old and is_taken:
                self._outbox.size_bytes += self._tasks.put(key, old, replace(old, receipts=receipts))
        if is_taken:
            return _taken(command)
        if old and is_pending:
            old = self._end(key, old, State.CANCELED, Change.REPLACED, now_ms)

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
        )
        self._change(key, old, row, _SCHEDULED, command.payload)
        self._outbox.queues.add(row.queue)
        return _accepted(command, row)

    def _reschedule(self, key: bytes, old: Row, command: Reschedule, origin: Record, now_ms: int) -> Reply | Refusal:
        execute_at = self._execute_at(command, origin, now_ms)
        if execute_at > TIME_MAX_MS:
            return _TOO_FAR
        priority = old.priority if command.priority is None else command.priority
        row = replace(old, revision=old.revision + 1, updated_at=now_ms, execute_at=execute_at, priority=priority)
        self._change(key, old, row, Change.RESCHEDULED)
        return _accepted(command, row)

    def _show(self, row: Row, command: Get, now_ms: int) -> Reply:
        waiting_for = None
        if row.state is _PENDING and row.execute_at <= now_ms:
            waiting_for = "turn" if self._open_queues.get(row.queue, True) else "topic"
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
            waiting_for=waiting_for,
            payload_json=Raw(row.payload),
        )
        self._outbox.size_bytes += len(row.payload)
        return Reply(command.command_id, True, task=task)

    def _end(self, key: bytes, old: Row, state: State, change: Change, now_ms: int) -> Row:
        forget_at = now_ms + self._policy.keep_finished_ms
        for receipt in old.receipts:
            forget_at = max(forget_at, receipt.at_ms + self._policy.keep_idempotency_keys_ms)
        row = replace(
            old,
            revision=old.revision + 1,
            updated_at=now_ms,
            state=state,
            forget_at=forget_at,
            traceparent=None,
            payload=_NO_PAYLOAD,
        )
        self._change(key, old, row, change)
        return row

    def _change(self, key: bytes, old: Row | None, row: Row, change: Change, payload: Raw = NO_PAYLOAD) -> None:
        self._outbox.size_bytes += self._tasks.put(key, old, row)
        self._outbox.events.append(
            Event(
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
                payload_json=payload,
            )
        )

    def _execute_at(self, command: Schedule | Reschedule, origin: Record, now_ms: int) -> int:
        if isinstance(command.execute_at, int):
            return command.execute_at
        from_ms = now_ms if self._policy.manual_clock else origin.appended_ms
        return from_ms if command.delay_ms is UNSET else from_ms + command.delay_ms

    def _live_receipts(self, row: Row, now_ms: int) -> tuple[Receipt, ...]:
        keep_ms = self._policy.keep_idempotency_keys_ms
        return tuple(receipt for receipt in row.receipts if now_ms < receipt.at_ms + keep_ms)


def _is_too_late(row: Row, now_ms: int) -> bool:
    return row.start_within_ms is not None and now_ms > row.execute_at + row.start_within_ms


def _accepted(command: TaskCommand, row: Row) -> Reply:
    return Reply(command.command_id, True, None, row.task_id, row.state, row.execute_at, row.run_id)


def _taken(command: Schedule) -> Refusal:
    return Refusal(Code.ALREADY_EXISTS, f"task {command.task_id!r} is already pending")


def _answer_from(receipts: tuple[Receipt, ...], command: Schedule) -> Reply | Refusal | None:
    """The answer to a command with an idempotency key, unless the key is new and there is room for it."""
    for receipt in receipts:
        if receipt.key != command.idempotency_key:
            continue
        if receipt.digest != _digest(command):
            return Refusal(Code.IDEMPOTENCY_CONFLICT, "this idempotency key was used with other content")
        if receipt.run_id is None:
            return _taken(command)
        return Reply(command.command_id, True, None, command.task_id, _PENDING, receipt.execute_at, receipt.run_id)
    if len(receipts) >= IDEMPOTENCY_KEYS_MAX:
        cause = f"task {command.task_id!r} has {IDEMPOTENCY_KEYS_MAX} idempotency keys that have not expired"
        return Refusal(Code.RATE_LIMITED, cause)
    return None


def _digest(command: Schedule) -> bytes:
    """Digests are stored. Defaults are left out and fields sorted, so that a new field changes none."""
    content = json.encode(replace(command, reply_to=None, command_id=None), order="sorted")
    return blake2b(content, digest_size=16).digest()

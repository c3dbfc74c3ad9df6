"""The one place where a task's state changes."""

from typing import Any, Final

from msgspec import Raw
from msgspec.structs import replace

from dueline.core.gates import Gates
from dueline.core.outbox import Outbox
from dueline.core.policy import Policy
from dueline.core.rows import Lease, Row, row_key
from dueline.core.tasks import Tasks
from dueline.core.transitions import EDGES, FINAL, WAITING
from dueline_topics import Event, State
from dueline_topics.commands import NO_PAYLOAD
from dueline_topics.records import Change

_NO_PAYLOAD: Final = bytes(NO_PAYLOAD)

# Looking up an enum's member costs as much as three calls, and these are needed for every change.
_SCHEDULED: Final = Change.SCHEDULED
_DISPATCHED: Final = State.DISPATCHED
_RUNNING: Final = State.RUNNING
_FAILED: Final = State.FAILED


class Journal:
    """For one cycle. With each change it writes the row, tells of it in an event, and keeps the windows' counts."""

    def __init__(self, tasks: Tasks, gates: Gates, policy: Policy, outbox: Outbox) -> None:
        self.tasks = tasks
        self.gates = gates
        self.policy = policy
        self.outbox = outbox

    def current(self, key: bytes, now_ms: int) -> Row | None:
        """The row, expired or forgotten first if it is time, so that no answer depends on how late a timer is."""
        row = self.tasks.get(key)
        if row is None:
            return None
        if row.forget_at is not None and row.forget_at <= now_ms:
            self.tasks.delete(key, row)
            return None
        if row.start_within_ms is not None and now_ms > row.execute_at + row.start_within_ms and row.state in WAITING:
            return self.move(key, row, Change.EXPIRED, State.EXPIRED, now_ms)
        return row

    def begin(self, key: bytes, ended: Row | None, row: Row, payload: Raw) -> None:
        """A new run takes an id that is free."""
        assert ended is None or ended.state in FINAL
        self.amend(key, ended, row)
        event = self._tell(row, _SCHEDULED)
        event.payload_json = payload
        if (run := row.run) is not None:
            event.target, event.retry, event.timeout_ms, event.lease_ms = (
                run.target,
                run.retry,
                run.timeout_ms,
                run.lease_ms,
            )

    def move(self, key: bytes, old: Row, change: Change, state: State, now_ms: int, **fields: Any) -> Row:
        """Change the state, and any other fields of the row with it. The event is the outbox's last."""
        assert (old.state, change, state) in EDGES, f"{change} cannot take a task from {old.state} to {state}"
        if state in FINAL:
            fields["forget_at"] = self._forget_at(old, state, now_ms)
            if state is not _FAILED:  # A failed task keeps all that `retry` needs.
                fields["traceparent"], fields["payload"] = None, _NO_PAYLOAD
        row = replace(old, revision=old.revision + 1, updated_at=now_ms, state=state, **fields)
        if old.run is not None:
            if old.state is _DISPATCHED or state is _DISPATCHED:
                self.gates.of(row.queue).offered += 1 if state is _DISPATCHED else -1
            if old.state is _RUNNING and state is not _RUNNING:
                self.tasks.set_lease(key, None)
        self.amend(key, old, row)
        self._tell(row, change)
        return row

    def amend(self, key: bytes, old: Row | None, row: Row) -> None:
        """Write a row without telling of it."""
        self.outbox.size_bytes += self.tasks.put(key, old, row)

    def take_out(self, key: bytes) -> Row | None:
        """Remove a task that goes to another partition."""
        if (row := self.tasks.get(key)) is None:
            return None
        self.tasks.delete(key, row)
        if row.state is _DISPATCHED:
            self.gates.of(row.queue).offered -= 1
        elif row.state is _RUNNING:
            self.tasks.set_lease(key, None)
        return row

    def take_in(self, row: Row, now_ms: int) -> None:
        """A lease starts afresh, so that neither the journey nor the other leader's clock can shorten it."""
        key = row_key(row.tenant, row.task_id)
        self.take_out(key)  # Only commands that are read again after a lost changelog can have made one.
        self.amend(key, None, row)
        self.outbox.outlets.add(row.outlet())
        if row.state is _DISPATCHED:
            self.gates.of(row.queue).offered += 1
        elif row.state is _RUNNING and row.run is not None:
            self.tasks.set_lease(key, Lease(row.tenant, row.task_id, max(now_ms, row.run.since) + row.run.lease_ms))

    def _forget_at(self, row: Row, state: State, now_ms: int) -> int:
        policy = self.policy
        forget_at = now_ms + (policy.keep_failed_ms if state is _FAILED else policy.keep_finished_ms)
        for receipt in row.receipts:
            forget_at = max(forget_at, receipt.at_ms + policy.keep_idempotency_keys_ms)
        return forget_at

    def _tell(self, row: Row, change: Change) -> Event:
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
            None if row.run is None else row.run.attempt,
        )
        self.outbox.events.append(event)
        return event

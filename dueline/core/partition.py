"""One partition of the command topic: its records in, its decisions out."""

from collections import deque
from collections.abc import Mapping
from typing import Final, assert_never

from msgspec import json
from msgspec.structs import replace

from dueline.core.outbox import Outbox
from dueline.core.policy import Budget, Policy
from dueline.core.record import Gap, Record
from dueline.core.rows import Checkpoint, encode, row_key
from dueline.core.rules import Rules
from dueline.core.table import CHECKPOINT, Table
from dueline.core.tasks import Tasks
from dueline_topics import (
    Cancel,
    Code,
    Get,
    Poll,
    Refusal,
    Reply,
    Reschedule,
    Schedule,
    TaskCommand,
    partition_of,
)
from dueline_topics.parsing import Invalid, parse
from dueline_topics.private import Forwarded, Layout, Tick

# How many tasks a queue emits before the next queue's turn.
_TASKS_PER_TURN: Final = 16


class Partition:
    """Append records to `inbox`, and call `cycle` while `has_work`.

    Publish and save each outbox before the next call. If that fails, make a new partition from the table.

    Time is the append time of the last record read. A backlog holds old times, so nothing fires until a tick
    with `token` has been read: pick a new token for each partition object, and send one.

    `open_queues` says whether each queue's topic can take executions. A queue that is missing from it is
    listed in the next outbox, and waits until the caller has found out.
    """

    def __init__(
        self,
        number: int,
        table: Table,
        checkpoint: Checkpoint,
        policy: Policy,
        budget: Budget,
        open_queues: Mapping[str, bool],
        token: str,
    ) -> None:
        self.number = number
        self.token = token
        self.inbox: deque[Record | Gap] = deque()
        self.tick: tuple[int, int] | None = None
        """When the last tick with `token` was sent, and when it was appended."""
        self.seek_to: int | None = None
        """When set, go on reading the log from this offset, and clear it."""
        self.forwarded = 0
        """How many commands this object has sent on to their task's partition."""
        self._state = checkpoint
        self._published = replace(checkpoint)
        self._policy = policy
        self._budget = budget
        self._open_queues = open_queues
        self._tasks = Tasks(table, budget)
        self._informed = 1
        # A layout that was copied from another topic could name partitions that this one lacks.
        self._layout_key = checkpoint.commands_topic_id.encode()
        self._begin_cycle()

    @property
    def now_ms(self) -> int:
        return self._state.now_ms

    @property
    def has_layout(self) -> bool:
        return self._state.layout is not None

    def wake_ms(self) -> int:
        """Nothing needs a tick before this time."""
        return self._tasks.wake_ms()

    def look_ahead(self, now_ms: int) -> bool:
        """Prepare a little for what falls due soon after `now_ms`, a guess. True if there may be more."""
        return self._tasks.look_ahead(now_ms)

    def has_work(self) -> bool:
        """Whether a cycle would get anywhere."""
        queues = self._tasks.agenda.queues()
        if self._state.poll is not None:
            return all(queue in self._open_queues for queue in queues)
        if self.inbox or self._outbox.messages:
            return True
        return self._is_live() and (
            self.wake_ms() <= self.now_ms
            or self._tasks.leftovers.is_due(self.now_ms)
            or any(map(self._open_queues.get, queues))
        )

    def share_layout(self, topic_size: int) -> None:
        """On partition 0: agree the first layout, and tell it to the partitions that may not know it."""
        if self.number != 0:
            return
        if self._state.layout is None:
            self._state.layout = Layout(topic_size, topic_size)
        for number in range(self._informed, topic_size):
            self._outbox.messages.append((number, self._state.layout, self._layout_key, None))
        self._informed = max(self._informed, topic_size)

    def cycle(self) -> Outbox:
        """Apply a bounded part of the inbox, then fire a bounded part of what is due."""
        outbox, state = self._outbox, self._state
        if state.layout is None:
            self._await_layout()
        self._continue_poll()
        for _ in range(min(len(self.inbox), self._budget.changes_per_cycle)):
            if state.poll is not None or outbox.size_bytes >= self._budget.bytes_per_cycle:
                break
            self._read(self.inbox.popleft())
        if self._is_live():
            self._fire(self._budget.changes_per_cycle)
        outbox.queues.update(self._tasks.agenda.queues())
        outbox.rows, outbox.indexes = self._tasks.take_unsaved()
        if outbox.rows or outbox.messages or state != self._published:
            outbox.rows[CHECKPOINT] = encode(state)
            outbox.next_offset = state.next_offset
            self._published = replace(state)
        self._begin_cycle()
        return outbox

    def _begin_cycle(self) -> None:
        self._outbox = Outbox()
        self._rules = Rules(self._tasks, self._policy, self._outbox, self._open_queues)

    def _is_live(self) -> bool:
        return self.tick is not None and not self._policy.manual_clock

    def _await_layout(self) -> None:
        """Commands that come before the layout stay in the log, to be read again once it is known."""
        for record in self.inbox:
            if isinstance(record, Gap) or record.key != self._layout_key:
                continue
            if isinstance(message := parse(record.value), Layout):
                self._state.layout = message
                self.seek_to = self._state.next_offset
                break
        self.inbox.clear()

    def _read(self, record: Record | Gap) -> None:
        state, manual_clock = self._state, self._policy.manual_clock
        if isinstance(record, Gap):
            state.next_offset = record.next_offset
            if record.fault is not None:
                refusal = Refusal(Code.INVALID, f"this batch of records cannot be unpacked: {record.fault}")
                self._outbox.refuse(Invalid(refusal), Record(self.number, record.next_offset - 1, 0, None))
            return
        state.next_offset = record.offset + 1
        if not manual_clock:
            state.now_ms = record.appended_ms
        match message := parse(record.value, manual_clock):
            case Schedule() | Reschedule() | Cancel() | Get():
                self._route(message, record)
            case Tick():
                if message.token == self.token:
                    self.tick = (message.sent_ms, record.appended_ms)
            case Forwarded(partition, offset, appended_ms, command):
                first = Record(partition, offset, appended_ms, json.encode(command), record.key, record.traceparent)
                self._route(command, first)
            case Poll():
                self._start_poll(message, record)
            case Invalid():
                self._outbox.refuse(message, record)
            case Layout():
                pass  # A repeat of the one that this partition has.
            case _:
                assert_never(message)

    def _route(self, command: TaskCommand, record: Record) -> None:
        assert self._state.layout is not None
        owner = partition_of(command.task_id, self._state.layout.count)
        if owner != self.number:
            self._outbox.forward(command, record, owner)
            self.forwarded += 1
        elif isinstance(answer := self._rules.apply(command, record, self._state.now_ms), Refusal):
            self._outbox.refuse(Invalid.of(command, answer), record)
        elif command.reply_to is not None:
            self._outbox.replies[command.reply_to].append(answer)

    def _start_poll(self, poll: Poll, record: Record) -> None:
        if self._policy.manual_clock:
            self._state.now_ms, self._state.poll = poll.current_time, poll
            self._continue_poll()
        else:
            refusal = Refusal(Code.FORBIDDEN, "`poll` needs a scheduler that was started with --clock manual")
            self._outbox.refuse(Invalid.of(poll, refusal), record)

    def _continue_poll(self) -> None:
        if (poll := self._state.poll) is None:
            return
        emitted = len(self._outbox.executions)
        drained = self._fire(poll.max_tasks)
        left = poll.max_tasks - (len(self._outbox.executions) - emitted)
        if drained or left == 0:
            self._state.poll = None
            if poll.reply_to is not None:
                self._outbox.replies[poll.reply_to].append(Reply(poll.command_id, True))
        else:
            self._state.poll = replace(poll, max_tasks=left)

    def _fire(self, limit: int) -> bool:
        """Emit up to `limit` due tasks. True if no other could be emitted."""
        now_ms, agenda = self._state.now_ms, self._tasks.agenda
        expired = self._expire(now_ms)
        if not (agenda.advance(now_ms, self._budget.moves_per_cycle) and expired):
            return False
        for taken in range(0, self._budget.changes_per_cycle, _TASKS_PER_TURN):
            queue = next(filter(self._open_queues.get, agenda.queues()), None)
            if queue is None:
                return all(queue in self._open_queues for queue in agenda.queues())
            # The first turn is always taken, so that a flood of commands cannot starve the timers.
            if limit == 0 or (taken and self._outbox.size_bytes >= self._budget.bytes_per_cycle):
                break
            for tenant, task_id in agenda.take(queue, now_ms, min(limit, _TASKS_PER_TURN)):
                self._rules.emit(tenant, task_id, now_ms)
                limit -= 1
        return False

    def _expire(self, now_ms: int) -> bool:
        """Forget some ended tasks, and expire some late ones. True if no other is late."""
        limit = self._budget.changes_per_cycle
        for key in self._tasks.leftovers.pop_due(now_ms, limit // 4 + 1):
            self._rules.current(key, now_ms)
        late = self._tasks.deadlines.pop_due(now_ms, limit)
        for timer in late:
            self._rules.current(row_key(timer.tenant, timer.task_id), now_ms)
        return len(late) < limit

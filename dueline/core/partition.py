"""One partition of the command topic: its records in, its decisions out."""

from collections import deque
from collections.abc import Mapping
from typing import assert_never

from msgspec import json
from msgspec.structs import replace

from dueline.core import rules
from dueline.core.firing import fire
from dueline.core.gates import Gates
from dueline.core.journal import Journal
from dueline.core.outbox import Outbox
from dueline.core.policy import Budget, Policy
from dueline.core.record import Gap, Record
from dueline.core.rows import Checkpoint, encode
from dueline.core.table import CHECKPOINT, Table
from dueline.core.tasks import Tasks
from dueline_topics import (
    Code,
    PauseQueue,
    Poll,
    QueueCommand,
    Refusal,
    ResumeQueue,
    TaskCommand,
    partition_of,
)
from dueline_topics.limits import QUEUE_SETTINGS_MAX
from dueline_topics.parsing import Invalid, parse
from dueline_topics.private import Forwarded, Layout, QueuePaused, Tick, Window


class Partition:
    """Append records to `inbox`, and call `cycle` while `has_work`.

    Publish and save each outbox before the next call. If that fails, make a new partition from the table.

    Time is the append time of the last record read. A backlog holds old times, so nothing fires until a tick
    with `token` has been read: pick a new token for each partition object, and send one.

    `open_outlets` says whether each queue's topics can take executions and offers. An outlet that is missing from it is
    listed in the next outbox, and waits until the caller has found out.
    """

    def __init__(
        self,
        number: int,
        table: Table,
        checkpoint: Checkpoint,
        policy: Policy,
        budget: Budget,
        open_outlets: Mapping[str, bool],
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
        self._published = encode(checkpoint)
        self._policy = policy
        self._budget = budget
        self._gates = Gates(checkpoint.gates, open_outlets)
        self._live_since_ms = 0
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
        outlets = self._tasks.agenda.queues()
        if self._state.poll is not None:
            return all(map(self._gates.is_known, outlets))
        if self.inbox or self._outbox.messages:
            return True
        return self._is_live() and (
            self.wake_ms() <= self.now_ms
            or self._tasks.leftovers.is_due(self.now_ms)
            or any(map(self._gates.room, outlets))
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
        outbox.outlets.update(self._tasks.agenda.queues())
        outbox.rows, outbox.indexes = self._tasks.take_unsaved()
        if (checkpoint := encode(state)) != self._published or outbox.rows or outbox.messages:
            outbox.rows[CHECKPOINT] = self._published = checkpoint
            outbox.next_offset = state.next_offset
        self._begin_cycle()
        return outbox

    def _begin_cycle(self) -> None:
        self._outbox = Outbox()
        self._journal = Journal(self._tasks, self._gates, self._policy, self._outbox)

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
        if isinstance(message := parse(record.value, manual_clock), TaskCommand):
            self._route(message, record)
            return
        match message:
            case PauseQueue() | ResumeQueue():
                self._pause(message, record)
            case Tick():
                if message.token == self.token:
                    self._live_since_ms = self._live_since_ms or record.appended_ms
                    self.tick = (message.sent_ms, record.appended_ms)
            case Forwarded(partition, offset, appended_ms, command):
                first = Record(partition, offset, appended_ms, json.encode(command), record.key, record.traceparent)
                if isinstance(command, TaskCommand):
                    self._route(command, first)
                else:
                    self._pause(command, first)
            case Poll():
                self._start_poll(message, record)
            case Invalid():
                self._outbox.refuse(message, record)
            case Window(queue, size):
                if self._gates.has_place_for(queue):
                    gate = self._gates.of(queue)
                    gate.window, gate.heard_at = size, state.now_ms
            case QueuePaused(queue, is_paused):
                self._gates.set_paused(queue, is_paused)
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
        elif isinstance(answer := rules.apply(self._journal, command, record, self._state.now_ms), Refusal):
            self._outbox.refuse(Invalid.of(command, answer), record)
        elif command.reply_to is not None:
            self._outbox.replies[command.reply_to].append(answer)

    def _pause(self, command: QueueCommand, record: Record) -> None:
        """The other partitions hear of it in the reply's transaction, so before any command that follows the reply."""
        assert self._state.layout is not None
        is_paused = isinstance(command, PauseQueue)
        if self.number != 0:
            self._outbox.forward(command, record, 0)
        elif is_paused and not self._gates.has_place_for(command.queue):
            refusal = Refusal(Code.TOO_LARGE, f"{QUEUE_SETTINGS_MAX:,} queues are already paused or have had workers")
            self._outbox.refuse(Invalid.of(command, refusal), record)
        else:
            self._gates.set_paused(command.queue, is_paused)
            message = QueuePaused(command.queue, is_paused)
            self._outbox.messages += [(number, message, None, None) for number in range(1, self._state.layout.count)]
            self._outbox.accept(command)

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
        left = self._fire(poll.max_tasks)
        if left == 0:
            self._state.poll = None
            self._outbox.accept(poll)
        else:
            self._state.poll = replace(poll, max_tasks=left)

    def _fire(self, limit: int) -> int:
        return fire(self._journal, self._budget, self._state.now_ms, self._live_since_ms, limit)

"""One partition of the command topic: its records in, its decisions out."""

from collections import deque
from collections.abc import Collection, Iterable
from typing import Final, assert_never

from msgspec import json
from msgspec.structs import replace

from dueline.core.apps import Apps
from dueline.core.commands import Admission, Debouncing, NoteReaders, TaskCommands, TaskViews
from dueline.core.consequences import Consequences
from dueline.core.declared_schedules import DeclaredSchedules
from dueline.core.dispatch import Credits, Emitter, FlowControl, Granter, Leases, Offers
from dueline.core.firing import Firing
from dueline.core.graphs import Dependencies, Failures, Followers
from dueline.core.inputs import Gap, Present, Record, Topics
from dueline.core.limits import Ledgers, PermitHolder
from dueline.core.output import CycleOutput, OutputBuffer
from dueline.core.policy import Policy
from dueline.core.relays import Relays
from dueline.core.reports import Reporter
from dueline.core.resize import LayoutController, Migration, Router
from dueline.core.schedules import ScheduleChanges, ScheduleRuns
from dueline.core.serials import Serials
from dueline.core.staffing import Staffing
from dueline.core.state import CHECKPOINT, Checkpoint, QueueStates, encode
from dueline.core.tasks import Replica, TaskWriter
from dueline_topics import Code, Finish, Poll, QueueCommand, Refusal, Reply, Schedule, Start, TaskCommand
from dueline_topics.messages import (
    AgentMessage,
    AppVersion,
    Declare,
    Forwarded,
    Inspect,
    Layout,
    QueueReport,
    QueueSettings,
    RelayBatch,
    Relayed,
    Settled,
    Tick,
    Window,
    WorkerUpdate,
)
from dueline_topics.messages.notes import Notes
from dueline_topics.names import destination_of
from dueline_topics.validation import Invalid, parse

_INSPECTIONS_MAX: Final = 32
_PRIVATE: Final = Refusal(Code.FORBIDDEN, "this type of record is private to the agents")
_TaskCommand = Schedule | Start | Finish | TaskCommand
"""The common ones first, since `isinstance` tries them in turn."""


class Partition:
    """The state machine of one partition. `receive` is the way in, `step` the way out, and the rest only reads.

    Time is the append time of the last record that was applied. A backlog holds old times, so nothing fires until a
    tick with `token` has been applied: pick a new token for each object, and append such a tick.
    """

    def __init__(
        self,
        number: int,
        replica: Replica,
        checkpoint: Checkpoint,
        policy: Policy,
        topics: Topics,
        token: str,
    ) -> None:
        self.number: Final = number
        self.token: Final = token
        self._state = checkpoint
        self._published = encode(checkpoint)
        self._manual_clock = policy.manual_clock
        budget = self._budget = replica.budget
        self._topics = topics
        self._inbox: deque[Record | Gap] = deque()
        self._inspections: list[Inspect] = []
        self._last_tick: tuple[int, int] | None = None
        self._live_since_ms = 0
        present = self._present = Present()

        output = self._output = OutputBuffer(number, checkpoint.commands_topic_id.encode(), budget.bytes_per_cycle)
        store = self._store = replica.store
        queues = self._queues = QueueStates(checkpoint.queues)
        output.lanes_to_notify = list(checkpoint.lanes)
        apps = self._apps = Apps(store, policy)
        credits = self._credits = Credits(checkpoint, present, apps, output)
        flow = self._flow = FlowControl(checkpoint, queues, topics, credits, policy.manual_clock)
        writer = TaskWriter(store, queues, output, policy)
        emitter = Emitter(store, writer, flow, output, policy.topics)
        offers = Offers(store, writer, queues, flow, credits, output)
        holder = PermitHolder(writer, apps, flow.can_leave, output, policy)
        ledgers = self._ledgers = Ledgers(store.sides, output, policy, budget)
        dependencies, followers = Dependencies(store.sides, writer, output), Followers(store.sides, writer, output)
        debouncing = Debouncing(store.sides, writer, output)
        leases = Leases(store, writer, queues, offers, holder, present, output)
        granter = self._granter = Granter(
            store, writer, queues, apps, flow, credits, offers, leases, holder, dependencies, present
        )
        runs = ScheduleRuns(store, writer, emitter, leases)
        changes = ScheduleChanges(store, writer, runs)
        admission = Admission(store, writer, apps, runs, changes, dependencies, debouncing, output, policy)
        failures = Failures(store, apps, output)
        writer.observer = Consequences(holder, dependencies, followers, failures, debouncing, admission)
        readers = NoteReaders(ledgers, holder, dependencies, followers, admission, runs)
        views = TaskViews(store, apps, flow, dependencies, followers, output)
        commands = TaskCommands(writer, admission, leases, runs, changes, debouncing, views, output, policy)
        self._controller = LayoutController(checkpoint, queues, apps, output)
        self._migration = Migration(number, checkpoint, store, writer, commands, readers, output, policy, budget)
        self._router = Router(number, self._migration, commands, self._controller, output)
        self._declared = DeclaredSchedules(apps, writer, admission, changes, self._router, output, policy)
        self._relays = Relays(store, self._router, output, policy)
        self._serials = Serials(store)
        self._firing = Firing(store, writer, flow, emitter, granter, leases, holder, runs, self._router, output, budget)
        staffing = Staffing(store, credits, flow, apps)
        self._reporter = Reporter(
            number, checkpoint, store, queues, flow, credits, staffing, runs, self._migration, policy
        )

    def receive(self, records: Iterable[Record | Gap]) -> None:
        """Takes the next records of the log. They are applied by later steps."""
        self._inbox.extend(records)

    def step(self, present_ms: int = 0) -> CycleOutput:
        """Applies a bounded part of the records, then fires a bounded part of what is due.

        The output must be published and saved before the next step, and before any call that reads the table.
        `present_ms` is the caller's estimate of the broker's time, if it has one. New leases count from it.
        """
        output, state = self._output, self._state
        if present_ms and not self._present.estimate_ms:
            self._live_since_ms = present_ms  # Until now, leases could count only from the times in the backlog.
        self._present.estimate_ms = present_ms
        self._agree_layout()
        self._answer_inspections()
        self._migration.departures.walk()
        self._continue_poll()
        self._apply_inbox()
        self._serials.end_cycle(self._credits.now_ms)
        self._credits.forget_silent()
        if self._has_caught_up():
            self._credits.listening_since_ms = self._credits.listening_since_ms or self._credits.now_ms or None
            self._follow_apps()
            self._granter.take_back_offers(state.now_ms, lambda key: self._router.detains(key, state.now_ms))
        if self._is_live():
            self._live_since_ms = self._live_since_ms or state.now_ms
            self._firing.fire(state.now_ms, self._live_since_ms, self._budget.changes_per_cycle)
        if self._has_caught_up():
            self._granter.end_cycle(state.now_ms)
            self._migration.end_cycle()
        self._ledgers.end_cycle(state.now_ms)
        output.send_notes(self._migration.layout.count)
        output.tally = self._reporter.count(output.events)
        output.destinations.update(self.due_destinations())
        output.rows, output.indexes = self._store.take_unsaved()
        if (checkpoint := encode(state)) != self._published or output.rows or output.has_messages:
            output.rows[CHECKPOINT] = self._published = checkpoint
            output.next_offset = state.next_offset
        return output.take()

    def note_published(self, present_ms: int) -> None:
        """The leases that the last step began are not reaped until their length after this time."""
        self._present.note_published(present_ms)

    def look_ahead(self, now_ms: int) -> bool:
        """Fills caches, and changes nothing else. True if there may be more to read."""
        return self._store.look_ahead(now_ms)

    def has_work(self) -> bool:
        """Whether a step would get anywhere."""
        lines = self._store.ready.queues()
        if self._state.poll is not None:
            return all(map(self._flow.is_known, lines))
        if self._inbox or (self.number == 0 and self._controller.has_work(self._topics.size)):
            return True
        if self._has_caught_up() and (self._inspections or self._migration.has_work()):
            return True
        return self._is_live() and (
            self._store.wake_ms() <= self.now_ms
            or self._store.retention.is_due(self.now_ms)
            or any(map(self._flow.room, lines))
            or self._store.can_release(self._migration.arrivals.cleared_ms)
        )

    def wake_ms(self) -> int:
        """Nothing needs a tick before this time."""
        return min(self._store.wake_ms(), self._migration.arrivals.wake_ms(), self._apps.wake_ms())

    @property
    def now_ms(self) -> int:
        return self._state.now_ms

    @property
    def layout(self) -> Layout | None:
        return self._state.layout

    @property
    def last_tick(self) -> tuple[int, int] | None:
        """When the last tick with `token` was sent, and when it was appended."""
        return self._last_tick

    def backlog(self) -> list[Record]:
        """The records that have been received and not yet applied."""
        return [each for each in self._inbox if type(each) is Record]

    def due_destinations(self) -> Collection[str]:
        """The destinations that due tasks wait for."""
        return set(map(destination_of, self._store.ready.queues()))

    def queues_in_use(self) -> set[str]:
        """The queues with a task that has not ended, as of the last output that was saved."""
        return self._store.counts.queues_in_use()

    def queue_reports(self, present_ms: int) -> list[QueueReport] | None:
        """The figures of each queue. None if it must be asked again."""
        return self._reporter.queue_reports(
            self._credits.now_ms if self._inbox else max(present_ms, self._credits.now_ms)
        )

    def _has_caught_up(self) -> bool:
        return self._last_tick is not None or self._manual_clock

    def _is_live(self) -> bool:
        return self._last_tick is not None and not self._manual_clock

    def _follow_apps(self) -> None:
        if (appended_ms := self._credits.now_ms) and self.layout is not None:
            self._apps.end_silent(appended_ms)
            self._declared.reconcile(Record(self.number, self._state.next_offset - 1, appended_ms, None), self.now_ms)

    def _agree_layout(self) -> None:
        """Partition 0 decides the layout. In the others, commands that come before it stay in the log until it has."""
        if self.number == 0 and (size := self._topics.size):
            if self.layout is None:
                self._begin_with(Layout(size, size), 0)
            self._controller.steer(size)
        if self.layout is None:
            for record in self.backlog():
                if record.key == self._output.topic_id and isinstance(message := parse(record.value), Layout):
                    self._begin_with(message, record.appended_ms)
                    break
            self._inbox.clear()

    def _begin_with(self, layout: Layout, at_ms: int) -> None:
        self._migration.adopt(layout, at_ms)
        self._inbox.clear()
        self._output.seek_to = self._state.next_offset

    def _apply_inbox(self) -> None:
        state, output, bytes_max = self._state, self._output, self._output.bytes_max
        left = self._budget.changes_per_cycle
        while self._inbox and left > 0 and state.poll is None and output.size_bytes < bytes_max:
            record = self._inbox.popleft()
            if type(record) is Gap:
                state.next_offset, left = record.next_offset, left - 1
                if record.fault is not None:
                    refusal = Refusal(Code.INVALID, f"this batch of records cannot be unpacked: {record.fault}")
                    output.refuse(Invalid(refusal), Record(self.number, record.next_offset - 1, 0, None))
            elif count := self._apply(record):
                state.next_offset, left = record.offset + 1, left - count
            else:
                self._inbox.appendleft(record)
                return

    def _apply(self, record: Record) -> int:
        """Returns how many commands the record counts as, or 0 if it takes more than this cycle."""
        state = self._state
        self._credits.now_ms = record.appended_ms
        if not self._manual_clock:
            state.now_ms = record.appended_ms
        if record.serial and self._serials.is_copy(record.serial):
            self._output.copies += 1
            return 1
        message = parse(record.value, self._manual_clock)
        if isinstance(message, _TaskCommand):
            self._router.route(message, record, state.now_ms)
        elif type(message) is WorkerUpdate:
            return self._apply_update(message, record)
        elif type(message) is Relayed:
            self._relays.apply(message, record, state.now_ms)
        elif type(message) is RelayBatch:
            self._relays.pass_on(message, record)
            return 1 + len(message.commands)
        elif isinstance(message, QueueCommand):
            self._router.route_to_all(message, record)
        elif not isinstance(message, AgentMessage):
            self._apply_other(message, record)
        elif record.key != self._output.topic_id:
            self._output.refuse(Invalid(_PRIVATE), record)
        elif type(message) is Notes:
            for note in message.notes:
                self._router.route_note(note, record, state.now_ms, message.forwarder)
            return 1 + len(message.notes)
        elif flaw := self._migration.flaw_of(message):
            self._output.refuse(Invalid(Refusal(Code.INVALID, flaw)), record)
        elif isinstance(message, QueueSettings):
            self._queues.learn(message)
        elif isinstance(message, AppVersion):
            self._apps.learn(message, record.appended_ms)
        elif isinstance(message, Settled):
            self._controller.on_settled(message)
        else:
            return int(self._migration.receive(message))
        return 1

    def _apply_update(self, update: WorkerUpdate, record: Record) -> int:
        self._credits.update(update)
        origin = Record(record.partition, record.offset, record.appended_ms, None)
        for command in update.commands:
            self._router.route(command, origin, self._state.now_ms)
        return 1 + len(update.commands)

    def _apply_other(
        self, message: Tick | Forwarded | Declare | Window | Inspect | Poll | Invalid, record: Record
    ) -> None:
        match message:
            case Tick():
                if message.token == self.token:
                    self._last_tick = (message.sent_ms, record.appended_ms)
            case Forwarded(partition, offset, appended_ms, command, sender):
                first = Record(partition, offset, appended_ms, json.encode(command), record.key, record.traceparent)
                if isinstance(command, TaskCommand):
                    self._router.route(command, first, self.now_ms, sender)
                else:
                    self._router.route_to_all(command, first)
            case Declare():
                self._declared.declare(message, record, self.now_ms)
            case Window(queue, size):
                self._queues.set_window(queue, size, self.now_ms)
            case Inspect():
                self._inspections = [*self._inspections[1 - _INSPECTIONS_MAX :], message]
            case Poll() if self._manual_clock:
                self._state.now_ms, self._state.poll = message.current_time, message
                self._continue_poll()
            case Poll():
                refusal = Refusal(Code.FORBIDDEN, "`poll` needs a scheduler that was started with --clock manual")
                self._output.answer(message, record, refusal)
            case Invalid():
                self._output.refuse(message, record)
            case _:
                assert_never(message)

    def _answer_inspections(self) -> None:
        if self._inspections and self._has_caught_up() and (report := self._reporter.report()):
            for request in self._inspections:
                self._output.reply(
                    request, Reply(request.command_id, True, report=self._reporter.with_details(report, request))
                )
            self._inspections.clear()

    def _continue_poll(self) -> None:
        if (poll := self._state.poll) is None:
            return
        self._follow_apps()
        if left := self._firing.fire(self.now_ms, self._live_since_ms, poll.max_tasks):
            self._state.poll = replace(poll, max_tasks=left)
        else:
            self._state.poll = None
            self._output.reply(poll, Reply(poll.command_id, True))

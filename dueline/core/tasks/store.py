"""One partition's rows, and the timers that are derived from them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Final, TypeVar

from msgspec.structs import replace

from dueline.core.policy import Budget
from dueline.core.state import (
    DEADLINE_INDEX,
    DUE_INDEX,
    Index,
    Lease,
    LeasedTask,
    QueueCounts,
    RetentionIndex,
    Row,
    ScheduleRow,
    Table,
    Writes,
    decode,
    decode_row,
    encode,
    encode_row,
    lease_key,
    payload_key,
    row_key,
)
from dueline.core.tasks.fresh_leases import FreshLeases
from dueline.core.tasks.side_store import SideStore
from dueline.core.timers import Due, PagedTimers, ReadyQueues, SpillingHeap, Timer, spill
from dueline_topics import State
from dueline_topics.messages import FINAL, WAITING

R = TypeVar("R", bound=Row)

# A larger payload is written once, under a key of its own. A smaller one costs less to repeat than two more records do.
_INLINE_PAYLOAD_BYTES_MAX: Final = 512
# A key, two bytes objects and their slot in a dict.
_STAGED_OVERHEAD_BYTES: Final = 170
_RUN_DEADLINE: Final = "run"
_FRESH_ROW_BYTES_MAX: Final = 1_024
_PENDING: Final = State.PENDING
_RUNNING: Final = State.RUNNING

HeldGroup = tuple[int, int]
"""What held tasks wait for: a layout's count, and an old owner."""


class TaskStore:
    """The rows of one partition, with their timers and counts. Reads see every earlier write, saved or not.

    A waiting row has a timer for when it is due. Deadlines are the timers that must be acted on before any dispatch:
    it is too late to start, an offer is old, a lease may have lapsed, a schedule must open a run, or permits need
    a look.
    """

    def __init__(self, table: Table, budget: Budget) -> None:
        self.table = table
        self.counts = QueueCounts(table)
        self._held: dict[HeldGroup, SpillingHeap] = {}
        self._budget = budget
        self._unsaved: Writes = {}
        self._staged: dict[bytes, bytes] = {}
        self._staged_bytes = 0
        self._taken: bytes | None = None
        self._spilled = Index(table)
        self._due = PagedTimers(table, DUE_INDEX, budget)
        self.deadlines = PagedTimers(table, DEADLINE_INDEX, budget)
        self._fresh = FreshLeases(table, self.deadlines)
        self.sides = SideStore(table, self.deadlines)
        self.retention = RetentionIndex(table)
        self.ready = ReadyQueues(self._due, partial(SpillingHeap, self._spilled, budget))

    def get(self, key: bytes) -> Row | None:
        if fresh := self._fresh.rows.get(key):
            return fresh[0]
        value = self._unsaved[key] if key in self._unsaved else self._staged.get(key) or self.table.get(key)
        return None if value is None else decode_row(value)

    def require(self, key: bytes) -> Row:
        row = self.get(key)
        assert row is not None, f"{key!r} has a timer or is listed as open, and has no row"
        return row

    def require_taken(self, key: bytes) -> Row:
        """For a row that has just been taken from the ready queues, and so need not be looked for there again."""
        self._taken = key
        return self.require(key)

    def require_kind(self, key: bytes, kind: type[R]) -> R:
        row = self.require(key)
        assert isinstance(row, kind)
        return row

    def payload(self, row: Row) -> bytes:
        if type(row.payload) is bytes:
            return row.payload
        payload = self.read(payload_key(row.key()))
        assert payload is not None, f"{row.key()!r} has lost its payload"
        return payload

    def put(self, key: bytes, old: Row | None, new: Row) -> int:
        """Write `new` over `old`, which `get` returned. Returns the bytes written."""
        size, payload = 0, new.payload
        if type(payload) is bytes and len(payload) > _INLINE_PAYLOAD_BYTES_MAX:
            size, self._unsaved[payload_key(key)] = len(payload), payload
            new = replace(new, payload=size)
        elif old is not None and payload is not old.payload and type(payload) is bytes:
            self._drop_payload(key, old)
        value = self._unsaved[key] = encode_row(new)
        if old is not None:
            self._release(key, old)
        self._track(key, old, new, value)
        return size + len(value)

    def index(self, key: bytes, value: bytes | None) -> None:
        """Brings the timers and counts in line with a record of the changelog. The caller saves the record itself."""
        if old := self.table.get(key):
            self._release(key, decode_row(old))
        if value:
            self._track(key, None, decode_row(value), value)

    def delete(self, key: bytes, old: Row) -> None:
        self._unsaved[key] = None
        self._drop_payload(key, old)
        self._release(key, old)

    def read(self, key: bytes) -> bytes | None:
        return self._unsaved[key] if key in self._unsaved else self.table.get(key)

    def write(self, key: bytes, value: bytes | None) -> None:
        """For a row that has no timer."""
        self._unsaved[key] = value

    def get_lease(self, key: bytes) -> Lease | None:
        value = self.read(lease_key(key))
        return None if value is None else decode(Lease, value)

    def set_lease(self, key: bytes, lease: Lease | None) -> None:
        if key in self._fresh.rows:
            if lease is None:
                return
            self._fresh.remove(key)
        elif old := self.get_lease(key):
            self.deadlines.delete(_lapse(old))
            self._unsaved[lease_key(key)] = None
        if lease:
            self.deadlines.insert(_lapse(lease))
            self._unsaved[lease_key(key)] = encode(lease)

    def split_batch(self, timer: Timer) -> None:
        """For the shared deadline of one cycle's leases. Each that is still running gets its own."""
        for key in self._fresh.take_keys(timer):
            if key in self._fresh.rows:
                self._fresh.remove(key)
            if type(row := self.get(key)) is LeasedTask and row.state is _RUNNING:
                self.deadlines.insert(_run_deadline(row))

    def with_run_deadlines(self) -> Iterator[LeasedTask]:
        """All that are on offer, and some that are running. It reads an index, so stop as soon as you can."""
        for timer in self.deadlines.saved():
            if timer.queue == _RUN_DEADLINE:
                yield self.require_kind(row_key(timer.tenant, timer.task_id), LeasedTask)

    def next_due_ms(self) -> int:
        """No task that is off the ready heaps is due before this time."""
        return self._due.next_ms()

    def wake_ms(self) -> int:
        """Nothing falls due or expires before this time."""
        return min(self.next_due_ms(), self.deadlines.next_ms())

    def last_due_ms(self, key: bytes, now_ms: int) -> int | None:
        """The time of the latest of a task's timers that is due."""
        return max((timer.at_ms for _, timer in self._timers_of(key) if timer.at_ms <= now_ms), default=None)

    def hold(self, group: HeldGroup, key: bytes, until_ms: int) -> None:
        """Keep a task whose timers were taken and did not act, until its group is cleared up to that time."""
        if group not in self._held:
            self._held[group] = SpillingHeap(self._spilled, self._budget, f"{group}.held", "")
        self._held[group].add(Due(0, until_ms, key.decode()))

    def can_release(self, cleared_ms: Callable[[HeldGroup], int]) -> bool:
        return any((first := heap.first()) and first.at_ms <= cleared_ms(group) for group, heap in self._held.items())

    def release_held(self, cleared_ms: Callable[[HeldGroup], int]) -> bool:
        """Set the timers of cleared tasks again, as their rows now have them. True if no other is cleared."""
        left = self._budget.moves_per_cycle
        for group, heap in list(self._held.items()):
            while (first := heap.first()) and first.at_ms <= cleared_ms(group):
                if (left := left - 1) < 0:
                    return False
                heap.pop()
                for timers, timer in self._timers_of(first.task_id.encode()):
                    timers.add(timer)
            if first is None:
                del self._held[group]
        return True

    def find_oldest(self, line: str) -> bool:
        """Raise the line's floor towards its oldest waiting task. True once it is there."""
        floors = self.ready.floors
        for limit in (2, self._budget.moves_per_cycle + 2):
            timers = self._due.saved_from(floors[line], limit)
            for timer in timers:
                floors[line] = timer
                if timer.queue == line:
                    return True
        return len(timers) < limit

    def look_ahead(self, now_ms: int) -> bool:
        """Read a page of the coming timers, and their rows, into memory. True if there may be more."""
        ahead_ms = self._budget.look_ahead_ms
        busy = False
        self._due.tidy()
        for timers in (self._due, self.deadlines):
            # Reading only when half the span is used up spares an idle partition a scan on every call.
            if timers.horizon_ms > now_ms + ahead_ms // 2 or len(timers) >= self._budget.timers:
                continue
            busy = True
            for timer in timers.read_page(now_ms + ahead_ms + 1):
                if timers is self._due and self._staged_bytes < self._budget.row_bytes:
                    key = row_key(timer.tenant, timer.task_id)
                    if key not in self._staged and (value := self.table.get(key)):
                        self._stage(key, value)
        return busy

    def take_unsaved(self) -> tuple[Writes, Writes]:
        """Get back within the budget, and give up the changed rows and index keys.

        The table must hold both before any other call.
        """
        if self._held or self.ready.has_turned_over():
            spill([*self.ready.heaps(), *self._held.values()], self._budget)
        indexes = self._spilled.take_unsaved() | self.retention.take_unsaved() | self.counts.take_unsaved()
        indexes |= self._fresh.take_unsaved()
        for timers in (self._due, self.deadlines):
            timers.trim()
            indexes.update(timers.index.take_unsaved())
        rows, self._unsaved = self._unsaved, {}
        side_rows, side_indexes = self.sides.take_unsaved()
        rows.update(side_rows)
        indexes.update(side_indexes)
        return rows, indexes

    def _timers_of(self, key: bytes) -> list[tuple[PagedTimers, Timer]]:
        if (row := self.get(key)) is None or row.forget_at is not None:
            return []
        timers = [(self.deadlines, timer) for timer in _deadlines(row)]
        if timer := _due_timer(row):
            timers.append((self._due, timer))
        elif lease := self.get_lease(key):
            timers.append((self.deadlines, _lapse(lease)))
        return timers

    def _track(self, key: bytes, old: Row | None, new: Row, value: bytes) -> None:
        self.counts.add(new, 1)
        if new.forget_at is not None:
            self.retention.add(new.forget_at, key)
            return
        if type(new) is LeasedTask and new.state is _RUNNING:
            is_fresh = new.is_ahead and old is not None and old.state is not _RUNNING
            if is_fresh and len(value) <= _FRESH_ROW_BYTES_MAX and len(self._fresh.rows) < self._budget.timers // 8:
                self._fresh.add(key, new)
            else:
                self.deadlines.insert(_run_deadline(new))
            return
        if (timer := _due_timer(new)) and self._due.insert(timer):
            self._stage(key, value)
        if new.state is not _PENDING or new.start_within_ms is not None or type(new) is ScheduleRow or new.ties:
            for timer in _deadlines(new):
                self.deadlines.insert(timer)

    def _release(self, key: bytes, row: Row) -> None:
        self.counts.add(row, -1)
        if row.forget_at is not None:
            return
        if type(row) is LeasedTask and row.state is _RUNNING:
            if key in self._fresh.rows:
                self._fresh.remove(key)
            else:
                self.deadlines.delete(_run_deadline(row))
            return
        if staged := self._staged.pop(key, None):
            self._staged_bytes -= len(staged) + _STAGED_OVERHEAD_BYTES
        if timer := _due_timer(row):
            self._due.erase(timer)
            if key is not self._taken:
                self.ready.remove(timer)
            self._taken = None
        if row.state is not _PENDING or row.start_within_ms is not None or type(row) is ScheduleRow or row.ties:
            for timer in _deadlines(row):
                self.deadlines.delete(timer)

    def _drop_payload(self, key: bytes, row: Row) -> None:
        if isinstance(row.payload, int) or len(row.payload) > _INLINE_PAYLOAD_BYTES_MAX:
            self._unsaved[payload_key(key)] = None

    def _stage(self, key: bytes, value: bytes) -> None:
        if self._staged_bytes < self._budget.row_bytes:
            self._staged[key] = value
            self._staged_bytes += len(value) + _STAGED_OVERHEAD_BYTES


def _due_timer(row: Row) -> Timer | None:
    due_at = row.due_at()
    return None if due_at is None else Timer(due_at, -row.priority, row.name(), row.tenant, row.line())


def _deadlines(row: Row) -> list[Timer]:
    """The last field only keeps one task's deadlines apart."""
    timers = []
    if (permits := row.permits()) and permits.wake_at is not None:
        timers.append(Timer(permits.wake_at, 0, row.name(), row.tenant, "permits"))
    if type(row) is ScheduleRow:
        next_at = row.abandon_at if row.abandon_at and row.state not in FINAL else row.next_at() if row.work else None
        return timers if next_at is None else [*timers, Timer(next_at, 0, row.task_id, row.tenant, "time")]
    if row.start_within_ms is not None and row.state in WAITING:
        timers.append(Timer(row.execute_at + row.start_within_ms + 1, 0, row.name(), row.tenant, ""))
    if type(row) is LeasedTask and row.wake_at is not None and row.state in (State.DISPATCHED, _RUNNING):
        timers.append(_run_deadline(row))
    return timers


def _run_deadline(row: LeasedTask) -> Timer:
    return Timer(row.wake_at or 0, 0, row.name(), row.tenant, _RUN_DEADLINE)


def _lapse(lease: Lease) -> Timer:
    return Timer(lease.expires_at, 0, lease.name, lease.tenant, "lease")

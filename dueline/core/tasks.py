"""One partition's rows, and the timers that are derived from them."""

from collections.abc import Mapping
from functools import partial
from typing import Final

from dueline.core.agenda import Agenda, Timer
from dueline.core.leftovers import Leftovers
from dueline.core.paging import PagedTimers, SpillingHeap, spill
from dueline.core.policy import Budget
from dueline.core.rows import (
    CHECKPOINT_DECODER,
    LEASE_DECODER,
    ROW_DECODER,
    Checkpoint,
    Lease,
    Row,
    decode,
    encode,
    lease_key,
    row_key,
)
from dueline.core.table import CHECKPOINT, DEADLINE_INDEX, DUE_INDEX, LEASES, Index, Table, Writes
from dueline.core.transitions import WAITING

# A key, two bytes objects and their slot in a dict.
_STAGED_OVERHEAD_BYTES: Final = 170


class Tasks:
    """Reads see every earlier write, saved or not. A write keeps the timers in step with the row.

    A waiting row has a timer for when it is due. Deadlines are the timers that must be acted on before any dispatch:
    it is too late to start, an offer is old, or a lease may have lapsed.
    """

    def __init__(self, table: Table, budget: Budget) -> None:
        self._table = table
        self._budget = budget
        self._unsaved: Writes = {}
        self._staged: dict[bytes, bytes] = {}
        self._staged_bytes = 0
        self._spilled = Index(table)
        self._due = PagedTimers(table, DUE_INDEX, budget)
        self.deadlines = PagedTimers(table, DEADLINE_INDEX, budget)
        self.leftovers = Leftovers(table)
        self.agenda = Agenda(self._due, partial(SpillingHeap, self._spilled, budget))

    def get(self, key: bytes) -> Row | None:
        value = self._unsaved[key] if key in self._unsaved else self._staged.get(key) or self._table.get(key)
        return None if value is None else decode(ROW_DECODER, value)

    def put(self, key: bytes, old: Row | None, new: Row) -> int:
        """Write `new` over `old`, which `get` returned. Returns the bytes written."""
        value = self._unsaved[key] = encode(new)
        if old is not None:
            self._release(key, old)
        if new.forget_at is not None:
            self.leftovers.add(new.forget_at, key)
            return len(value)
        if (timer := _due_timer(new)) and self._due.insert(timer):
            self._stage(key, value)
        if new.run is not None or new.start_within_ms is not None:
            for timer in _deadlines(new):
                self.deadlines.insert(timer)
        return len(value)

    def delete(self, key: bytes, old: Row) -> None:
        self._unsaved[key] = None
        self._release(key, old)

    def get_lease(self, key: bytes) -> Lease | None:
        key = lease_key(key)
        value = self._unsaved[key] if key in self._unsaved else self._table.get(key)
        return None if value is None else decode(LEASE_DECODER, value)

    def set_lease(self, key: bytes, lease: Lease | None) -> None:
        if old := self.get_lease(key):
            self._drop_deadline(_lapse(old))
            self._unsaved[lease_key(key)] = None
        if lease:
            self.deadlines.insert(_lapse(lease))
            self._unsaved[lease_key(key)] = encode(lease)

    def wake_ms(self) -> int:
        """Nothing falls due or expires before this time."""
        return min(self._due.next_ms(), self.deadlines.next_ms())

    def look_ahead(self, now_ms: int) -> bool:
        """Read a page of the coming timers, and their rows, into memory. True if there may be more."""
        ahead_ms = self._budget.look_ahead_ms
        busy = False
        for timers in (self._due, self.deadlines):
            # Reading only when half the span is used up spares an idle partition a scan on every call.
            if timers.horizon_ms > now_ms + ahead_ms // 2 or len(timers) >= self._budget.timers:
                continue
            busy = True
            for timer in timers.read_page(now_ms + ahead_ms + 1):
                if timers is self._due and self._staged_bytes < self._budget.row_bytes:
                    key = row_key(timer.tenant, timer.task_id)
                    if key not in self._staged and (value := self._table.get(key)):
                        self._stage(key, value)
        return busy

    def take_unsaved(self) -> tuple[Writes, Writes]:
        """Get back within the budget, and give up the changed rows and index keys.

        The table must hold both before any other call.
        """
        spill(self.agenda.heaps(), self._budget)
        indexes = self._spilled.take_unsaved() | self.leftovers.take_unsaved()
        for timers in (self._due, self.deadlines):
            timers.trim()
            indexes.update(timers.index.take_unsaved())
        rows, self._unsaved = self._unsaved, {}
        return rows, indexes

    def _release(self, key: bytes, row: Row) -> None:
        if row.forget_at is not None:
            return
        if staged := self._staged.pop(key, None):
            self._staged_bytes -= len(staged) + _STAGED_OVERHEAD_BYTES
        if timer := _due_timer(row):
            self._due.erase(timer)
            self.agenda.remove(timer)
        if row.run is not None or row.start_within_ms is not None:
            for timer in _deadlines(row):
                self._drop_deadline(timer)

    def _drop_deadline(self, timer: Timer) -> None:
        self.deadlines.erase(timer)
        self.deadlines.discard(timer)

    def _stage(self, key: bytes, value: bytes) -> None:
        if self._staged_bytes < self._budget.row_bytes:
            self._staged[key] = value
            self._staged_bytes += len(value) + _STAGED_OVERHEAD_BYTES


def _due_timer(row: Row) -> Timer | None:
    due_at = row.due_at()
    return None if due_at is None else Timer(due_at, -row.priority, row.task_id, row.tenant, row.outlet())


def _deadlines(row: Row) -> list[Timer]:
    """The last field only keeps one task's deadlines apart."""
    timers = []
    if row.start_within_ms is not None and row.state in WAITING:
        timers.append(Timer(row.execute_at + row.start_within_ms + 1, 0, row.task_id, row.tenant, ""))
    if row.run is not None and row.run.wake_at is not None and row.due_at() is None:
        timers.append(Timer(row.run.wake_at, 0, row.task_id, row.tenant, "run"))
    return timers


def _lapse(lease: Lease) -> Timer:
    return Timer(lease.expires_at, 0, lease.task_id, lease.tenant, "lease")


def read_checkpoint(table: Table) -> Checkpoint | None:
    value = table.get(CHECKPOINT)
    return None if value is None else decode(CHECKPOINT_DECODER, value)


def replay(table: Table, changelog: Mapping[bytes, bytes | None]) -> Writes:
    """The writes that bring the table, and its indexes, up to date with these changelog records."""
    tasks = Tasks(table, Budget())
    for key, value in changelog.items():
        if key == CHECKPOINT:
            continue
        if key.startswith(LEASES):
            tasks.set_lease(key, decode(LEASE_DECODER, value) if value else None)
            continue
        if old := table.get(key):
            tasks.delete(key, decode(ROW_DECODER, old))
        if value:
            tasks.put(key, None, decode(ROW_DECODER, value))
    _, indexes = tasks.take_unsaved()
    return {**indexes, **changelog}

"""What the passing of time does to a partition, a bounded amount in each cycle."""

from typing import Final

from dueline.core import runs, schedules
from dueline.core.handover import Handover
from dueline.core.journal import Journal
from dueline.core.keys import row_key
from dueline.core.policy import Budget

# How many tasks a queue dispatches before the next queue's turn.
_TASKS_PER_TURN: Final = 16


def fire(journal: Journal, handover: Handover, budget: Budget, now_ms: int, live_since_ms: int, limit: int) -> int:
    """Dispatch up to `limit` due tasks. Returns what is left of the limit, or 0 if no other task can leave."""
    left = _dispatch_due(journal, handover, budget, now_ms, live_since_ms, limit)
    _forget(journal, handover, budget, now_ms)
    return left


def _dispatch_due(
    journal: Journal, handover: Handover, budget: Budget, now_ms: int, live_since_ms: int, limit: int
) -> int:
    tasks, agenda, gates = journal.tasks, journal.tasks.agenda, journal.gates
    is_resizing = handover.is_under_way
    has_released = tasks.release_held(handover.arrivals.cleared_ms)
    has_met_deadlines = _meet_deadlines(journal, handover, budget, now_ms, live_since_ms)
    if not (agenda.advance(now_ms, budget.moves_per_cycle) and has_released and has_met_deadlines):
        return limit
    for taken in range(0, budget.changes_per_cycle, _TASKS_PER_TURN):
        outlet = next(filter(gates.room, agenda.queues()), None)
        if outlet is None:
            return 0 if all(map(gates.is_known, agenda.queues())) else limit
        # The first turn is always taken, so that a flood of commands cannot starve the timers.
        if limit == 0 or (taken and journal.outbox.is_full):
            break
        for tenant, name in agenda.take(outlet, now_ms, min(limit, _TASKS_PER_TURN, gates.room(outlet))):
            key = row_key(tenant, name)
            if not (is_resizing and handover.detains(journal, key, now_ms)):
                limit -= _dispatch(journal, key, budget, now_ms)
    return limit


def _dispatch(journal: Journal, key: bytes, budget: Budget, now_ms: int) -> bool:
    """False if nothing left the partition."""
    row, has_left = journal.tasks.require(key), True
    if row.recurrence is None:
        runs.dispatch(journal, key, row, now_ms)
    else:
        has_left = schedules.emit(journal, key, row, now_ms)
    if (row.recurrence is not None or row.is_run) and journal.tasks.next_due_ms() <= now_ms:
        journal.tasks.agenda.advance(now_ms, budget.moves_per_cycle)  # The schedule is due again.
    return has_left


def _meet_deadlines(journal: Journal, handover: Handover, budget: Budget, now_ms: int, live_since_ms: int) -> bool:
    """True if no other deadline has come."""
    for _ in range(0, budget.changes_per_cycle, _TASKS_PER_TURN):
        for timer in journal.tasks.deadlines.pop_due(now_ms, _TASKS_PER_TURN):
            key = row_key(timer.tenant, timer.task_id)
            if handover.is_under_way and handover.detains(journal, key, now_ms):
                continue
            if (row := journal.current(key, now_ms)) and row.recurrence is not None:
                schedules.on_time(journal, key, row, now_ms)
            elif row:
                runs.on_deadline(journal, key, row, now_ms, live_since_ms)
        if journal.tasks.deadlines.next_ms() > now_ms:
            return True
        if journal.outbox.is_full:
            break
    return False


def _forget(journal: Journal, handover: Handover, budget: Budget, now_ms: int) -> None:
    """As many rows as this cycle has ended, so that it keeps up, and only a few more, since due tasks wait for it."""
    leftovers, is_resizing = journal.tasks.leftovers, handover.is_under_way
    for key in leftovers.pop_due(now_ms, leftovers.count_unsaved() + budget.changes_per_cycle // 64 + 1):
        if not (is_resizing and handover.detains(journal, key, now_ms)):
            journal.current(key, now_ms)

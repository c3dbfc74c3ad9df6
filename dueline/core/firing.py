"""What the passing of time does to a partition, a bounded amount in each cycle."""

from typing import Final

from dueline.core import runs
from dueline.core.journal import Journal
from dueline.core.policy import Budget
from dueline.core.rows import row_key

# How many tasks a queue dispatches before the next queue's turn.
_TASKS_PER_TURN: Final = 16


def fire(journal: Journal, budget: Budget, now_ms: int, live_since_ms: int, limit: int) -> int:
    """Dispatch up to `limit` due tasks. Returns what is left of the limit, or 0 if no other task can leave."""
    agenda, gates = journal.tasks.agenda, journal.gates
    for key in journal.tasks.leftovers.pop_due(now_ms, budget.changes_per_cycle // 4 + 1):
        journal.current(key, now_ms)
    has_met_deadlines = _meet_deadlines(journal, budget, now_ms, live_since_ms)
    if not (agenda.advance(now_ms, budget.moves_per_cycle) and has_met_deadlines):
        return limit
    for taken in range(0, budget.changes_per_cycle, _TASKS_PER_TURN):
        outlet = next(filter(gates.room, agenda.queues()), None)
        if outlet is None:
            return 0 if all(map(gates.is_known, agenda.queues())) else limit
        # The first turn is always taken, so that a flood of commands cannot starve the timers.
        if limit == 0 or (taken and journal.outbox.size_bytes >= budget.bytes_per_cycle):
            break
        for tenant, task_id in agenda.take(outlet, now_ms, min(limit, _TASKS_PER_TURN, gates.room(outlet))):
            runs.dispatch(journal, row_key(tenant, task_id), now_ms)
            limit -= 1
    return limit


def _meet_deadlines(journal: Journal, budget: Budget, now_ms: int, live_since_ms: int) -> bool:
    """True if no other deadline has come."""
    for _ in range(0, budget.changes_per_cycle, _TASKS_PER_TURN):
        timers = journal.tasks.deadlines.pop_due(now_ms, _TASKS_PER_TURN)
        for timer in timers:
            runs.on_deadline(journal, row_key(timer.tenant, timer.task_id), now_ms, live_since_ms)
        if len(timers) < _TASKS_PER_TURN:
            return True
        if journal.outbox.size_bytes >= budget.bytes_per_cycle:
            break
    return False

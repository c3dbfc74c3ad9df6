"""From the changelog back to a partition's table."""

from collections.abc import Mapping
from typing import Final

from dueline.core.policy import Budget
from dueline.core.state import (
    CHECKPOINT,
    LEASES,
    SIDE_ROWS,
    TASKS,
    Checkpoint,
    Lease,
    Table,
    WritableTable,
    Writes,
    decode,
    decode_side_row,
)
from dueline.core.tasks.store import TaskStore

# By then the partition's owner has forgotten nearly all of the tasks that it could.
_FORGOTTEN_WITHIN_MS: Final = 60_000


def read_checkpoint(table: Table) -> Checkpoint | None:
    value = table.get(CHECKPOINT)
    return None if value is None else decode(Checkpoint, value)


class Replica:
    """One copy of a partition's table. It follows the changelog until it is given to a `Driver`, and never after."""

    def __init__(self, table: WritableTable, budget: Budget) -> None:
        self.table: Final = table
        self.budget: Final = budget
        self.store: Final = TaskStore(table, budget)

    def replay(self, changelog: Mapping[bytes, bytes | None], more: Writes | None = None) -> None:
        """Saves these records of the changelog with their indexes, atomically with the caller's own keys."""
        store = self.store
        for key, value in changelog.items():
            if key.startswith(TASKS):
                store.index(key, value)
            elif key.startswith(LEASES):
                store.set_lease(key, decode(Lease, value) if value else None)
            elif key.startswith(SIDE_ROWS):
                store.sides.take_out([key])
                if value:
                    store.sides.put(None, decode_side_row(value))
        _, writes = store.take_unsaved()
        writes.update(changelog)
        self.table.prepare(writes)(more or {})

    def follow_time(self) -> bool:
        """Does a little of what time has made the owner do outside the changelog. True if nothing of it is left.

        Above all it ranks the tasks that are long overdue, so that after a takeover the most urgent can leave at once.
        Those that are only just due are left alone, since the owner is probably dispatching them.
        """
        if (checkpoint := read_checkpoint(self.table)) is None:
            return True
        moves_max, store = self.budget.moves_per_cycle, self.store
        is_ranked = store.ready.advance(checkpoint.now_ms - self.budget.look_ahead_ms, moves_max)
        keys = store.retention.pop_due(max(0, checkpoint.now_ms - _FORGOTTEN_WITHIN_MS), moves_max)
        for key in keys:
            if (row := store.get(key)) and row.forget_at is not None and row.forget_at <= checkpoint.now_ms:
                store.retention.add(checkpoint.now_ms, key)
        if indexes := store.take_unsaved()[1]:
            self.table.prepare(indexes)({})
        return is_ranked and len(keys) < moves_max

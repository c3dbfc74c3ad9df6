"""From the changelog back to a partition's table."""

from collections.abc import Mapping

from dueline.core.policy import Budget
from dueline.core.rows import CHECKPOINT_DECODER, LEASE_DECODER, ROW_DECODER, Checkpoint, decode
from dueline.core.table import CHECKPOINT, LEASES, TASKS, Table, Writes
from dueline.core.tasks import Tasks


def read_checkpoint(table: Table) -> Checkpoint | None:
    value = table.get(CHECKPOINT)
    return None if value is None else decode(CHECKPOINT_DECODER, value)


def replay(table: Table, changelog: Mapping[bytes, bytes | None]) -> Writes:
    """The writes that bring the table, and its indexes, up to date with these changelog records."""
    tasks = Tasks(table, Budget())
    for key, value in changelog.items():
        if key.startswith(TASKS):
            if old := table.get(key):
                tasks.delete(key, decode(ROW_DECODER, old))
            if value:
                tasks.put(key, None, decode(ROW_DECODER, value))
        elif key.startswith(LEASES):
            tasks.set_lease(key, decode(LEASE_DECODER, value) if value else None)
    _, indexes = tasks.take_unsaved()
    return {**indexes, **changelog}

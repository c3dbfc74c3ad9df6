"""Reading and changing tasks, so that rows, timers, counts and events always agree."""

from dueline.core.tasks.events import Attempt, add_call, add_definition, args_in
from dueline.core.tasks.fresh_leases import BATCH_DEADLINE
from dueline.core.tasks.replica import Replica, read_checkpoint
from dueline.core.tasks.side_store import SIDE_DEADLINE, SideStore
from dueline.core.tasks.store import HeldGroup, TaskStore
from dueline.core.tasks.writer import TaskWriter

__all__ = [
    "BATCH_DEADLINE",
    "SIDE_DEADLINE",
    "Attempt",
    "HeldGroup",
    "Replica",
    "SideStore",
    "TaskStore",
    "TaskWriter",
    "add_call",
    "add_definition",
    "args_in",
    "read_checkpoint",
]

"""The scheduler's rules, with no I/O, clock or random source.

A `Partition` takes records and reads a `Table`. It gives back an `Outbox`: the rows to write and the records
to send. Whoever drives it publishes that atomically, then saves it.

Code that runs for every record tests `type(x) is T`: an `isinstance` that misses a struct costs five times as much.
"""

from dueline.core.gates import Opening
from dueline.core.outbox import Outbox
from dueline.core.partition import Partition
from dueline.core.policy import Budget, Policy
from dueline.core.record import Gap, Record
from dueline.core.restoring import read_checkpoint, replay
from dueline.core.rows import Checkpoint, NewerFormat
from dueline.core.table import SCRATCH, MemoryTable, Table, Writes, end_of

__all__ = [
    "SCRATCH",
    "Budget",
    "Checkpoint",
    "Gap",
    "MemoryTable",
    "NewerFormat",
    "Opening",
    "Outbox",
    "Partition",
    "Policy",
    "Record",
    "Table",
    "Writes",
    "end_of",
    "read_checkpoint",
    "replay",
]

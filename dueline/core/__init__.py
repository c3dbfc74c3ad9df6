"""The scheduler's rules, with no I/O, clock or random source.

A `Partition` takes the records of one partition of the command topic, and gives back a `CycleOutput`: the rows to
store and the records to send. A `Driver` runs it, and holds each output until its caller has published it.

Code that runs for every record tests `type(x) is T`: an `isinstance` that misses a struct costs five times as much.
"""

from dueline.core.driver import Driver
from dueline.core.inputs import AssumedTopics, Gap, Record, TopicAccess, appended_ms_of
from dueline.core.output import CycleOutput
from dueline.core.partition import Partition
from dueline.core.policy import Budget, Policy
from dueline.core.schedules import Interval, Timetable, calendar_of, spec_of
from dueline.core.state import (
    SCRATCH,
    Checkpoint,
    MemoryTable,
    NewerFormat,
    Table,
    WritableTable,
    Writes,
    end_of,
)
from dueline.core.statistics import LATENESS_BOUNDS_MS, lateness_ms, measure_of
from dueline.core.tasks import Replica, read_checkpoint

__all__ = [
    "LATENESS_BOUNDS_MS",
    "SCRATCH",
    "AssumedTopics",
    "Budget",
    "Checkpoint",
    "CycleOutput",
    "Driver",
    "Gap",
    "Interval",
    "MemoryTable",
    "NewerFormat",
    "Partition",
    "Policy",
    "Record",
    "Replica",
    "Table",
    "Timetable",
    "TopicAccess",
    "WritableTable",
    "Writes",
    "appended_ms_of",
    "calendar_of",
    "end_of",
    "lateness_ms",
    "measure_of",
    "read_checkpoint",
    "spec_of",
    "timers",
]

"""What history stores, and how events become those rows. It knows no database."""

from dueline_agents.history.model.batch import Batch
from dueline_agents.history.model.events import work_of
from dueline_agents.history.model.merging import MergeRule
from dueline_agents.history.model.rows import (
    ALL_TENANTS,
    LATE,
    RELEASED,
    SCHEDULE,
    TOOK,
    TOOK_BOUNDS_MS,
    AttemptRow,
    Backlog,
    ChangeRow,
    FailureGroup,
    FailureRow,
    Page,
    Position,
    RecordPosition,
    RejectionRow,
    RunRow,
    TaskFilter,
    Unavailable,
    cause_id,
    storable,
)
from dueline_agents.history.model.sums import Sums

__all__ = [
    "ALL_TENANTS",
    "LATE",
    "RELEASED",
    "SCHEDULE",
    "TOOK",
    "TOOK_BOUNDS_MS",
    "AttemptRow",
    "Backlog",
    "Batch",
    "ChangeRow",
    "FailureGroup",
    "FailureRow",
    "MergeRule",
    "Page",
    "Position",
    "RecordPosition",
    "RejectionRow",
    "RunRow",
    "Sums",
    "TaskFilter",
    "Unavailable",
    "cause_id",
    "merging",
    "storable",
    "work_of",
]

"""History: what happened to tasks, kept in a database. It is never on the scheduling path."""

from dueline_agents.history.model import (
    LATE,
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
    RejectionRow,
    RunRow,
    TaskFilter,
)
from dueline_agents.history.staleness import oldest_unstored_ms
from dueline_agents.history.store import History

__all__ = [
    "LATE",
    "SCHEDULE",
    "TOOK",
    "TOOK_BOUNDS_MS",
    "AttemptRow",
    "Backlog",
    "ChangeRow",
    "FailureGroup",
    "FailureRow",
    "History",
    "Page",
    "Position",
    "RejectionRow",
    "RunRow",
    "TaskFilter",
    "agent",
    "oldest_unstored_ms",
]

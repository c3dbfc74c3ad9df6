"""History: what happened to tasks, kept in a database. It is never on the scheduling path."""

from dueline_agents.history.rows import AttemptRow, FailureRow, Page, RejectionRow, RunRow, TaskFilter, Unavailable
from dueline_agents.history.store import History

__all__ = ["AttemptRow", "FailureRow", "History", "Page", "RejectionRow", "RunRow", "TaskFilter", "Unavailable"]

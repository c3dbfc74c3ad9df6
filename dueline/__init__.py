"""dueline: a distributed task scheduler, built as a Kafka stream processor."""

from dueline.client import AsyncClient, Client
from dueline.errors import ConfigError, DuelineError, InvalidCommand, NoAnswer, NotStored, OutcomeUnknown, Unreachable
from dueline.scheduler import TaskScheduler
from dueline_topics import Code, Execution, Reply, State, Task

__all__ = [
    "AsyncClient",
    "Client",
    "Code",
    "ConfigError",
    "DuelineError",
    "Execution",
    "InvalidCommand",
    "NoAnswer",
    "NotStored",
    "OutcomeUnknown",
    "Reply",
    "State",
    "Task",
    "TaskScheduler",
    "Unreachable",
]

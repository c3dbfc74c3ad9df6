"""The wire contract: topic names and settings, message types, limits and the partitioner."""

from dueline_topics.commands import Cancel, Command, Get, Poll, Reschedule, Schedule, TaskCommand
from dueline_topics.names import Names
from dueline_topics.partitioner import partition_of
from dueline_topics.records import Code, Event, Execution, Refusal, Rejection, Reply, State, Task

__all__ = [
    "Cancel",
    "Code",
    "Command",
    "Event",
    "Execution",
    "Get",
    "Names",
    "Poll",
    "Refusal",
    "Rejection",
    "Reply",
    "Reschedule",
    "Schedule",
    "State",
    "Task",
    "TaskCommand",
    "partition_of",
]

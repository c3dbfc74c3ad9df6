"""All that a program must agree on with the scheduler to talk to it over Kafka."""

from dueline_topics.commands import (
    Cancel,
    Command,
    Finish,
    Get,
    HandlerTarget,
    Heartbeat,
    PauseQueue,
    Poll,
    QueueCommand,
    Reschedule,
    ResumeQueue,
    Retry,
    RetryTask,
    Schedule,
    Start,
    TaskCommand,
)
from dueline_topics.names import Names
from dueline_topics.partitioner import partition_of
from dueline_topics.records import Code, Event, Execution, Offer, Refusal, Rejection, Reply, State, Task

__all__ = [
    "Cancel",
    "Code",
    "Command",
    "Event",
    "Execution",
    "Finish",
    "Get",
    "HandlerTarget",
    "Heartbeat",
    "Names",
    "Offer",
    "PauseQueue",
    "Poll",
    "QueueCommand",
    "Refusal",
    "Rejection",
    "Reply",
    "Reschedule",
    "ResumeQueue",
    "Retry",
    "RetryTask",
    "Schedule",
    "Start",
    "State",
    "Task",
    "TaskCommand",
    "partition_of",
]

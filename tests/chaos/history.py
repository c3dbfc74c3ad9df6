"""What happened in a run, as plain data. Times are Unix milliseconds, all from one machine's clock."""

import time
from dataclasses import dataclass, field
from typing import NamedTuple

ANSWERED = "answered"
NOTES = "notes.jsonl"
PERIOD_MS = 5_000
"""Of every schedule."""


def now_ms():
    return time.time_ns() // 1_000_000


class Call(NamedTuple):
    """A command as its sender saw it. No two have the same type, task and time."""

    type: str
    task_id: str
    execute_at: int | None
    sent_ms: int
    ended_ms: int
    outcome: str
    """`ANSWERED`, or the name of the client's error."""
    reply: dict | None

    @property
    def is_accepted(self):
        return self.outcome in (ANSWERED, "NoAnswer")


class Record(NamedTuple):
    """One JSON object from a topic."""

    value: dict
    at_ms: int
    partition: int = 0
    key: str | None = None


class Note(NamedTuple):
    """A handler's own word that an attempt `began`, or `ended` well."""

    what: str
    task_id: str
    run_id: str
    attempt: int
    at_ms: int


class Fault(NamedTuple):
    kind: str
    began_ms: int
    mended_ms: int


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    commands: list[Record] = field(default_factory=list)
    replies: list[Record] = field(default_factory=list)
    executions: list[Record] = field(default_factory=list)
    events: list[Record] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    seen_ms: dict[str, int] = field(default_factory=dict)
    """By run id, when a consumer that was reading all along got the execution."""

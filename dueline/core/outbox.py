"""What one cycle decided."""

from collections import defaultdict
from dataclasses import dataclass, field

from dueline.core.table import Writes
from dueline_topics import Event, Execution, Rejection, Reply
from dueline_topics.private import Private


@dataclass(slots=True)
class Outbox:
    """All of it is published in one transaction, or none. Only then may `writes` be saved to the table."""

    rows: Writes = field(default_factory=dict)
    """For the changelog, the checkpoint last. If empty, there is nothing to publish."""
    indexes: Writes = field(default_factory=dict)
    next_offset: int = 0

    executions: list[tuple[Execution, bytes | None]] = field(default_factory=list)
    """Each with its traceparent."""
    events: list[Event] = field(default_factory=list)
    replies: defaultdict[str, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    rejections: list[tuple[Rejection, bytes | None]] = field(default_factory=list)
    """Each with its key."""
    messages: list[tuple[int, Private, bytes | None, bytes | None]] = field(default_factory=list)
    """For the command topic: partition, message, key and traceparent."""

    queues: set[str] = field(default_factory=set)
    """Queues whose topic is or will be needed."""
    changes: int = 0
    size_bytes: int = 0
    """Roughly: it counts what can be large."""

    @property
    def writes(self) -> Writes:
        return self.indexes | self.rows

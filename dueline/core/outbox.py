"""What one cycle decided."""

from collections import defaultdict
from dataclasses import dataclass, field

from dueline.core.record import Record
from dueline.core.table import Writes
from dueline_topics import Command, Event, Execution, QueueCommand, Rejection, Reply, TaskCommand
from dueline_topics.limits import KEY_BYTES_MAX, REJECTED_COMMAND_BYTES_MAX
from dueline_topics.parsing import Invalid
from dueline_topics.private import Forwarded, Private


@dataclass(slots=True)
class Outbox:
    """Publish it atomically, and save `writes` to the table only afterwards."""

    rows: Writes = field(default_factory=dict)
    """For the changelog, the checkpoint last. If empty, there is nothing to publish."""
    indexes: Writes = field(default_factory=dict)
    next_offset: int = 0

    executions: list[tuple[str, Execution, bytes | None]] = field(default_factory=list)
    """Executions and offers, each with its outlet and its traceparent."""
    events: list[Event] = field(default_factory=list)
    replies: defaultdict[str, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    rejections: list[tuple[Rejection, bytes | None]] = field(default_factory=list)
    """Each with its key."""
    messages: list[tuple[int, Private, bytes | None, bytes | None]] = field(default_factory=list)
    """For the command topic: partition, message, key and traceparent."""

    outlets: set[str] = field(default_factory=set)
    """Outlets whose topic is or will be needed."""
    size_bytes: int = 0
    """Roughly: it counts what can be large."""

    @property
    def changes(self) -> int:
        return len(self.rows) + len(self.messages) + len(self.rejections)

    @property
    def writes(self) -> Writes:
        return self.indexes | self.rows

    def forward(self, command: TaskCommand | QueueCommand, record: Record, owner: int) -> None:
        message = Forwarded(record.partition, record.offset, record.appended_ms, command)
        self.messages.append((owner, message, _trimmed(record.key), record.traceparent))
        self.size_bytes += len(record.value or b"")

    def accept(self, command: Command) -> None:
        if command.reply_to is not None:
            self.replies[command.reply_to].append(Reply(command.command_id, True))

    def refuse(self, invalid: Invalid, record: Record) -> None:
        """Every refusal is visible: in a reply, in `rejected`, or in both."""
        if invalid.reply_to is not None:
            self.replies[invalid.reply_to].append(Reply(invalid.command_id, False, invalid.refusal))
            if not invalid.always_rejected:
                return
        kept = record.value and record.value[:REJECTED_COMMAND_BYTES_MAX]
        text = None if kept is None else kept.decode(errors="backslashreplace")
        rejection = Rejection(invalid.refusal, record.partition, record.offset, invalid.tenant, invalid.task_id, text)
        self.rejections.append((rejection, _trimmed(record.key)))
        self.size_bytes += len(text or "")


def _trimmed(key: bytes | None) -> bytes | None:
    return key and key[:KEY_BYTES_MAX]

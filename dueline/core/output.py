"""What one cycle decided."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Final

from msgspec import Struct, json
from msgspec.structs import replace

from dueline.core.inputs import Record
from dueline.core.state import Row, Writes
from dueline.core.statistics import Tally
from dueline_topics import Event, Execution, QueueCommand, Refusal, Rejection, Reply, TaskCommand, partition_of
from dueline_topics.limits import KEY_BYTES_MAX, KIB, REJECTED_COMMAND_BYTES_MAX
from dueline_topics.messages import AgentMessage, Envelope, Forwarded, Grants, Private, Rows
from dueline_topics.messages.notes import NOTES_MAX, Note, Notes
from dueline_topics.validation import Invalid, redacted

_PARCEL_BYTES: Final = 64 * KIB
_NOTE_BYTES: Final = 200

Answer = Reply | Row | Refusal
"""A row stands for the reply that gives its state, which is made only if the command asks for one."""


@dataclass(slots=True, kw_only=True)
class CycleOutput:
    """What one step of a partition decided. It is published atomically, and only then saved to the table."""

    rows: Writes = field(default_factory=dict)
    """For the changelog, the checkpoint last. If empty, there is nothing to publish."""
    indexes: Writes = field(default_factory=dict)
    next_offset: int = 0

    executions: list[tuple[str, Execution, bytes | None]] = field(default_factory=list)
    """Executions, offers and messages, each with its destination and its traceparent."""
    grants: list[tuple[str, Grants]] = field(default_factory=list)
    """Each with its worker's address."""
    lanes_to_notify: list[int] = field(default_factory=list)
    """The lanes whose workers must send their credit again."""
    events: list[Event] = field(default_factory=list)
    replies: defaultdict[str, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    rejections: list[tuple[Rejection, bytes | None]] = field(default_factory=list)
    """Each with its key."""
    to_partitions: list[tuple[int, Private, bytes | None, bytes | None]] = field(default_factory=list)
    """Records for the command topic, each with its partition, key and traceparent."""

    tally: Tally = field(default_factory=Counter)
    outcomes: defaultdict[tuple[type[Struct], str], int] = field(default_factory=lambda: defaultdict(int))
    """Commands by their type, and by `ok` or their refusal's code."""
    copies: int = 0
    """Records that were passed over, because their producer had stored them before."""
    forwarded: int = 0
    misrouted: int = 0
    """Of those, how many came by a partitioner that fits neither this layout nor the one before."""

    destinations: set[str] = field(default_factory=set)
    """Destinations whose topic is or will be needed."""
    size_bytes: int = 0
    """Roughly: it counts what can be large."""
    seek_to: int | None = None
    """If set, the partition's log must be read again from this offset."""

    @property
    def changes(self) -> int:
        return len(self.rows) + len(self.to_partitions) + len(self.rejections)

    @property
    def has_messages(self) -> bool:
        """Whether it has something to send that may have changed no row."""
        return bool(self.to_partitions or self.replies or self.grants or self.lanes_to_notify or self.executions)


class OutputBuffer(CycleOutput):
    """The output of the cycle that is under way, which the rules add to."""

    def __init__(self, sender: int, topic_id: bytes, bytes_max: int) -> None:
        super().__init__()
        self.sender = sender
        self.topic_id = topic_id
        """The command topic's. It is the key of every `AgentMessage`."""
        self.bytes_max = bytes_max
        self._parcels: dict[int, tuple[Rows, int]] = {}
        self._notes: list[tuple[Note, int]] = []

    @property
    def is_full(self) -> bool:
        return self.size_bytes >= self.bytes_max

    @property
    def notes_posted(self) -> int:
        return len(self._notes)

    def take(self) -> CycleOutput:
        """Gives up what has been added, and begins again empty."""
        output = CycleOutput(**{name: getattr(self, name) for name in CycleOutput.__slots__})
        super().__init__()
        self._parcels.clear()
        return output

    def tell(self, partition: int, message: AgentMessage) -> None:
        self.to_partitions.append((partition, message, self.topic_id, None))

    def post(self, note: Note, extra_bytes: int = 0) -> None:
        """It leaves with `send_notes`. `extra_bytes` is for a field that can be large."""
        self._notes.append((note, extra_bytes))
        self.size_bytes += _NOTE_BYTES + extra_bytes

    def send_notes(self, partitions: int) -> None:
        """Those for one partition share records, and keep their order."""
        parcels: dict[int, tuple[Notes, int]] = {}
        for note, extra_bytes in self._notes:
            owner = partition_of(note.subject, partitions)
            parcel, size = parcels.get(owner, (None, 0))
            if parcel is None or len(parcel.notes) == NOTES_MAX or size + extra_bytes > _PARCEL_BYTES:
                parcel, size = Notes([]), 0
                self.tell(owner, parcel)
            parcel.notes.append(note)
            parcels[owner] = (parcel, size + extra_bytes)
        self._notes.clear()

    def forward(self, command: TaskCommand | QueueCommand, record: Record, owner: int) -> None:
        message = Forwarded(record.partition, record.offset, record.appended_ms, command, self.sender)
        self.to_partitions.append((owner, message, trimmed_key(record.key), record.traceparent))
        self.size_bytes += len(record.value or json.encode(command))
        self.forwarded += 1

    def send_row(self, owner: int, value: bytes, *, is_side_row: bool = False) -> None:
        """Rows share a record. So one may leave ahead of earlier messages, but never behind a later one."""
        parcel, size = self._parcels.get(owner, (None, 0))
        if parcel is None or size + len(value) > _PARCEL_BYTES:
            parcel, size = Rows(self.sender, [], []), 0
            self.tell(owner, parcel)
        (parcel.side_rows if is_side_row else parcel.rows).append(value)
        self._parcels[owner] = (parcel, size + len(value))
        self.size_bytes += len(value)

    def answer(self, command: Envelope, record: Record, answer: Answer) -> None:
        if type(answer) is Refusal:
            if record.value is None:  # It came in a worker's update, among others.
                record = replace(record, value=json.encode(command))
            self.refuse(Invalid.of(command, answer), record, type(command))
        elif type(answer) is Reply and answer.error is not None:
            self.refuse(Invalid.of(command, answer.error), record, type(command), repeated=answer.repeated)
        else:
            self.outcomes[type(command), "ok"] += 1
            if command.reply_to is not None:
                self.reply(command, answer if isinstance(answer, Reply) else answer.as_reply(command.command_id))

    def reply(self, command: Envelope, reply: Reply) -> None:
        if command.reply_to is not None:
            self.replies[command.reply_to].append(reply)

    def refuse(self, invalid: Invalid, record: Record, kind: type[Struct] = Invalid, *, repeated: bool = False) -> None:
        """Every refusal is visible: in a reply, in `rejected`, or in both."""
        self.outcomes[kind, invalid.refusal.code] += 1
        if invalid.reply_to is not None:
            self.replies[invalid.reply_to].append(Reply(invalid.command_id, False, invalid.refusal, repeated=repeated))
            if not invalid.always_rejected:
                return
        kept = record.value and redacted(record.value)[:REJECTED_COMMAND_BYTES_MAX]
        text = None if kept is None else kept.decode(errors="backslashreplace")
        rejection = Rejection(invalid.refusal, record.partition, record.offset, invalid.tenant, invalid.task_id, text)
        self.rejections.append((rejection, trimmed_key(record.key)))
        self.size_bytes += len(text or "")


def trimmed_key(key: bytes | None) -> bytes | None:
    return key and key[:KEY_BYTES_MAX]

"""Commands that wait for their task to arrive from its old owner."""

import struct
from collections.abc import Iterator
from typing import Final

from msgspec import json

from dueline.core.outbox import trimmed_key
from dueline.core.record import Record
from dueline.core.rows import PARKED_DECODER, Line, Parked, decode, encode
from dueline.core.table import PARKED
from dueline.core.tasks import Tasks
from dueline_topics import TaskCommand

_PLACE: Final = struct.Struct(">IQ")


class Parking:
    """One old owner's line. Its commands are rows, so they cost no memory and outlast a crash."""

    def __init__(self, tasks: Tasks, source: int, line: Line) -> None:
        self.line = line
        self._tasks = tasks
        self._source = source

    def __len__(self) -> int:
        return self.line.tail - self.line.head

    def __iter__(self) -> Iterator[Parked]:
        return map(self._at, range(self.line.head, self.line.tail))

    def append(self, command: TaskCommand, origin: Record, now_ms: int) -> int:
        """Returns the bytes written. The command is encoded afresh, since its record may be too large to wrap."""
        parked = Parked(
            command.tenant,
            command.task_id,
            now_ms,
            origin.partition,
            origin.offset,
            origin.appended_ms,
            json.encode(command),
            trimmed_key(origin.key),
            origin.traceparent,
        )
        value = encode(parked)
        self._tasks.write(self._key(self.line.tail), value)
        self.line.tail += 1
        return len(value)

    def pop(self) -> Record:
        """The first command, as it was first appended."""
        parked = self._at(self.line.head)
        self._tasks.write(self._key(self.line.head), None)
        self.line.head += 1
        return Record(
            parked.partition, parked.offset, parked.appended_ms, parked.command, parked.key, parked.traceparent
        )

    def _at(self, place: int) -> Parked:
        value = self._tasks.read(self._key(place))
        assert value is not None, "a line has no gaps"
        return decode(PARKED_DECODER, value)

    def _key(self, place: int) -> bytes:
        return PARKED + _PLACE.pack(self._source, place)

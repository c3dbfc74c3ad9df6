"""Gathers a worker's commands and credit into one update for each partition."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Final, Protocol

from confluent_kafka import KafkaError
from msgspec import json

from dueline._kafka import denial
from dueline_topics import partition_of
from dueline_topics.messages import REFRESH_MS, Activity, Credit, Declare, WorkerCommand, WorkerUpdate, in_records

_AGAIN_S: Final = 0.2
_ACTIVITY_S: Final = 1.0


class Clock(Protocol):
    """What is needed of the module `time`."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Wire(Protocol):
    """What is needed of a `Connection`."""

    partitions: int

    def send(self, partition: int, value: bytes, on_delivery: Callable[[KafkaError | None], None]) -> None: ...


class Outbox:
    """What a worker has yet to tell the partitions.

    A request costs the broker as much as a hundred records, so what follows closely on an update waits for company.
    """

    def __init__(self, wire: Wire, clock: Clock, address: str, name: str, declaration: Declare | None = None) -> None:
        self.address = address
        self.name = name
        self.clock = clock
        self.on_stored: list[Callable[[Sequence[WorkerCommand], float], None]] = []
        """Each is told of commands that Kafka has stored, and of when they were sent."""
        self.activity: Callable[[float], Activity | None] = lambda _now_s: None
        self.open_at_s = 0.0
        """Nothing should be sent before this time."""
        self._wire = wire
        self._declaration = declaration
        self._declared_to: set[int] = set()
        self._commands: list[WorkerCommand] = []
        self._owed: set[int] = set()
        self._unstored = 0
        self._period = 0
        self._tell_activity_at_s = 0.0

    @property
    def partitions(self) -> int:
        return self._wire.partitions

    @property
    def is_empty(self) -> bool:
        return not (self._commands or self._unstored)

    def add(self, command: WorkerCommand, by_s: float = math.inf) -> None:
        """`by_s` is the latest time to send it."""
        self._commands.append(command)
        if by_s < self.open_at_s:
            self.open_at_s = by_s

    def owe_credit(self, partitions: Iterable[int]) -> None:
        self._owed.update(partitions)

    def declare_again(self, partition: int) -> None:
        self._declared_to.discard(partition)
        self._owed.add(partition)

    def send(self, count: int, credits_for: Callable[[int], list[Credit]], now_s: float, gather_s: float) -> None:
        """`count` is how many partitions there are."""
        # All workers pick the same instants, so that their updates share a transaction.
        if (period := int(self.clock.time() * 1000) // REFRESH_MS) != self._period:
            self._period = period
            self.owe_credit(range(count))
        by_partition = defaultdict[int, list[WorkerCommand]](list, {number: [] for number in self._owed})
        for command in self._commands:
            by_partition[partition_of(command.task_id, count)].append(command)
        self._commands, self._owed = [], set()
        for number, commands in by_partition.items():
            self.open_at_s = now_s + gather_s
            if self._declaration is not None and number not in self._declared_to:
                self._declared_to.add(number)  # Should the record be lost, the partition asks for it.
                self._wire.send(number, json.encode(self._declaration), lambda _error: None)
            activity = None
            if number == 0 and now_s >= self._tell_activity_at_s:
                activity, self._tell_activity_at_s = self.activity(now_s), now_s + _ACTIVITY_S
            encode = partial(self._encode, int(now_s * 1000), credits_for(number), activity)
            for part, value in in_records(commands, encode) if commands else [([], encode([]))]:
                self._unstored += len(part)
                self._wire.send(number, value, partial(self._on_delivery, number, part, now_s))

    def _encode(
        self, sent_ms: int, credits: list[Credit], activity: Activity | None, commands: list[WorkerCommand]
    ) -> bytes:
        version = self._declaration.version if self._declaration else None
        return json.encode(WorkerUpdate(self.address, self.name, sent_ms, credits, commands, version, activity))

    def _on_delivery(self, number: int, commands: list[WorkerCommand], sent_s: float, error: KafkaError | None) -> None:
        """Sending a command again is safe: a second `start` or `finish` is refused."""
        self._unstored -= len(commands)
        if error is None:
            for listener in self.on_stored:
                listener(commands, sent_s)
        elif denied := denial(error, "the command topic"):
            raise denied
        else:
            self._commands += commands
            self._owed.add(number)
            self.open_at_s = self.clock.monotonic() + _AGAIN_S

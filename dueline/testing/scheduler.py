"""One partition in memory, and a worker's side of the talk with it."""

import itertools
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Final

from msgspec import json

from dueline.client import Sendable
from dueline.core import AssumedTopics, Budget, Checkpoint, CycleOutput, Driver, MemoryTable, Policy, Record, Replica
from dueline.errors import ConfigError
from dueline_topics import Event, Execution, Offer, Reply, Schedule, Start
from dueline_topics.limits import MIB
from dueline_topics.messages import (
    DECLARED_SCHEDULE,
    Credit,
    Declare,
    Envelope,
    Grant,
    Layout,
    Manifest,
    Tick,
    WorkerCommand,
    WorkerUpdate,
)
from dueline_topics.names import OFFERS, WORKER_ADDRESS

_NAME: Final = "harness"
_ADDRESS: Final = WORKER_ADDRESS + _NAME
_CENTURY_MS: Final = 100 * 365 * 86_400_000
_encode: Final = json.Encoder().encode
_decode_events: Final = json.Decoder(list[Event]).decode
_decode_replies: Final = json.Decoder(list[Reply]).decode


class LocalScheduler:
    """The real core, whose one worker has one slot. That gives credit only when it is asked for a run."""

    def __init__(self, policy: Policy, now_ms: int) -> None:
        self.now_ms = now_ms
        self.events: list[Event] = []
        self.executions: list[Execution] = []
        self._lock = threading.RLock()
        self._offsets = itertools.count()
        self._grants: deque[tuple[str, Grant]] = deque()
        self._granted = 0
        self._version: str | None = None
        self._queues: dict[str, None] = {}
        """The one that has waited longest for its turn comes first."""
        checkpoint, budget = Checkpoint(layout=Layout(1, 1)), Budget(look_ahead_ms=_CENTURY_MS)
        policy = replace(policy, app_silence_ms=_CENTURY_MS, rate_lead_ms=0)
        self._driver = Driver(
            0, Replica(MemoryTable(), budget), checkpoint, policy, AssumedTopics(), _NAME, lambda _: None
        )
        self._partition = self._driver.partition
        self._run([Tick(_NAME)])

    def wake_ms(self) -> int:
        return self._partition.wake_ms()

    def declare(self, manifest: Manifest, queues: Sequence[str]) -> None:
        self._version = manifest.version()
        self._queues |= dict.fromkeys(queues)
        for reply in self._run(
            [Declare(_ADDRESS, self._version, manifest, list(self._queues)), self._update()], _ADDRESS
        ):
            if not reply:
                what = f"the schedule {reply.task_id}" if reply.command_id == DECLARED_SCHEDULE else "the app"
                raise ConfigError(f"{what} was refused: {reply.message}")

    def queues_lacking(self, commands: Sequence[Sendable]) -> set[str]:
        """Those that the commands name, and its worker does not serve yet."""
        named = {each.queue_or_default() for each in commands if type(each) is Schedule and each.target}
        return named - self._queues.keys()

    def apply(self, commands: Sequence[Sendable], traceparent: bytes | None = None) -> list[Reply]:
        for command in commands:
            if isinstance(command, Envelope):
                command.reply_to = _NAME
        return self._run(commands, _NAME, traceparent)

    def report(self, *commands: WorkerCommand) -> None:
        """It also takes back any credit."""
        self._run([self._update(commands)])

    def next_run(self, *commands: WorkerCommand) -> tuple[str, Grant] | None:
        """Brings the partition to the present, and takes its next due run. Queues take turns."""
        with self._lock:
            first = next(iter(self._due_queues()), None) or next(reversed(self._queues))
            self._run([self._update(commands, first)])
            for queue in () if self._grants else self._due_queues():
                if not self._grants and queue != first:
                    self._run([self._update((), queue)])
            if not self._grants:
                return None
            queue, grant = self._grants.popleft()
            self._queues[queue] = self._queues.pop(queue)
            if grant.is_offer:
                self.report(
                    Start(grant.task_id, grant.run_id, _NAME, grant.token, tenant=grant.tenant, reply_to=_ADDRESS)
                )
            return queue, grant

    def _due_queues(self) -> list[str]:
        due = self._partition.due_destinations()
        return [queue for queue in self._queues if OFFERS + queue in due] if due else []

    def _update(self, commands: Sequence[WorkerCommand] = (), with_room: str | None = None) -> WorkerUpdate:
        credits = [Credit(queue, self._granted, 0, int(queue == with_room), MIB) for queue in self._queues]
        return WorkerUpdate(_ADDRESS, _NAME, 0, credits, list(commands), self._version)

    def _run(self, records: Sequence[Sendable], reply_to: str = "", traceparent: bytes | None = None) -> list[Reply]:
        with self._lock:
            for each in records:
                self._append(each, None, traceparent)
            replies: list[Reply] = []
            self._driver.run(partial(self._publish, reply_to, replies))
            return replies

    def _append(self, message: Sendable, key: bytes | None, traceparent: bytes | None) -> None:
        self._partition.receive([Record(0, next(self._offsets), self.now_ms, _encode(message), key, traceparent)])

    def _publish(self, reply_to: str, replies: list[Reply], output: CycleOutput) -> None:
        """Records go through JSON, so that their fields have the types that they have in production."""
        self.events += _decode_events(_encode(output.events))
        if reply_to in output.replies:
            replies += _decode_replies(_encode(output.replies[reply_to]))
        for _, message, key, traceparent in output.to_partitions:
            self._append(message, key, traceparent)
        for _, record in output.grants:
            self._grants += ((record.queue, grant) for grant in record.runs)
            self._granted += len(record.runs)
        for _, execution, trace in output.executions:
            if type(execution) is not Offer:  # An offer only looks for workers in other languages.
                execution.traceparent = trace.decode() if trace else None
                self.executions.append(execution)

"""Reads a queue's executions as a member of a consumer group."""

import contextlib
import logging
import time
from typing import Final

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from msgspec import DecodeError, json

from dueline._kafka import CONNECT_TIMEOUT_S, KafkaClients, MembershipWatch, close_consumer, denial, headers_of
from dueline.client.encoding import limit_s, queue_name
from dueline.errors import InvalidCommand
from dueline.settings import Settings
from dueline_topics import Execution
from dueline_topics.durations import Duration

_MEMBERSHIP: Final = {
    "auto.offset.reset": "earliest",
    "enable.auto.commit": True,
    "enable.auto.offset.store": False,
    "auto.commit.interval.ms": 1_000,
    "enable.partition.eof": True,
}
# How long joining the group, or a new queue's topic, may take before the wait counts as idle.
_JOIN_S: Final = 10.0
_decode: Final = json.Decoder(Execution).decode

log = logging.getLogger("dueline.client")


class ExecutionReader:
    """A consumer of one queue's executions.

    An execution counts as handled when the next one is asked for, and only then is it committed.
    """

    def __init__(self, settings: Settings, group: str, queue: str, idle_timeout: Duration | None) -> None:
        if not (isinstance(group, str) and group):
            raise InvalidCommand(f"group must be a name, not {group!r}")
        self._idle_s = limit_s("idle_timeout", idle_timeout)
        self._topic = settings.names.executions(queue_name(queue))
        self._group = settings.names.consumer_group(group)
        self._clients = KafkaClients(settings)
        self._join()
        try:
            # A queue's own topic appears with its first task, and the subscription waits for it.
            self._clients.partition_count(self._consumer, settings.names.executions())
        except BaseException:
            self.close()
            raise
        self._last: Message | None = None
        self._active_s = time.monotonic()

    @property
    def is_idle(self) -> bool:
        """Whether it has read all that there is, and nothing has come for the idle timeout."""
        is_caught_up = self._unread is not None and not self._unread
        return time.monotonic() - self._active_s >= self._idle_s + (0 if is_caught_up else _JOIN_S)

    def next(self, timeout_s: float) -> Execution | None:
        self._pass_last()
        message = self._consumer.poll(timeout_s)
        if self._membership.has_lapsed():
            self.close()
            self._join()
            return None
        if message is None:
            return None
        if (error := message.error()) is not None:
            if error.code() == KafkaError._PARTITION_EOF and self._unread:
                self._unread.discard(message.partition())
            elif denied := denial(error, f"the topic {self._topic} or the group {self._group}"):
                raise denied
            return None
        self._last = message
        if message.partition() in self._without_offset & (self._unread or set()):
            self._say_that_it_starts_over()
        try:
            execution = _decode(message.value() or b"")
        except (DecodeError, UnicodeDecodeError, RecursionError) as cause:
            where = f"{self._topic}, partition {message.partition()}, offset {message.offset()}"
            log.warning("Skipped a record that is no execution at %s: %s", where, cause)
            return None
        traceparent, _ = headers_of(message)
        if traceparent:
            execution.traceparent = traceparent.decode()
        return execution

    def close(self) -> None:
        close_consumer(self._consumer)

    def _join(self) -> None:
        self._consumer: Consumer = self._clients.member({**_MEMBERSHIP, "group.id": self._group})
        self._membership: MembershipWatch = MembershipWatch(self._consumer)
        self._unread: set[int | None] | None = None
        self._without_offset: set[int] = set()
        self._consumer.subscribe([self._topic], on_assign=self._gain)

    def _gain(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if partitions:
            self._unread = {partition.partition for partition in partitions}
            with contextlib.suppress(KafkaException):  # The consumer asks again for itself, and reports the failure.
                offsets = consumer.committed(partitions, CONNECT_TIMEOUT_S)
                self._without_offset = {each.partition for each in offsets if each.offset < 0}

    def _say_that_it_starts_over(self) -> None:
        log.warning(
            "The group %s has no offset in partitions %s of %s, and starts at their oldest executions. Unless it is "
            "new, Kafka has forgotten its offsets, as it does after 7 days away, and handled executions come again",
            self._group,
            ", ".join(map(str, sorted(self._without_offset))),
            self._topic,
        )
        self._without_offset.clear()

    def _pass_last(self) -> None:
        if self._last is None:
            return
        try:
            self._consumer.store_offsets(self._last)
        except KafkaException:
            log.warning("A partition of %s moved during an execution, which will be read again", self._topic)
        self._last = None
        self._active_s = time.monotonic()

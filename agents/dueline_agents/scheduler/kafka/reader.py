"""Reads chosen partitions of one topic from chosen offsets."""

import contextlib
from collections.abc import Iterable
from itertools import groupby
from typing import Final

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from dueline._kafka import KafkaClients, close_consumer, denial, headers_of, take_messages
from dueline.core import Gap, Record
from dueline_agents.scheduler.ports import Fetched, FetchedRows

_LOOK_UP_S: Final = 0.5


class _AssignedConsumer:
    """A consumer that is assigned its partitions by hand."""

    def __init__(self, clients: KafkaClients, topic: str, fetch_wait_ms: int) -> None:
        self._topic = topic
        self._size = 0
        self._starts: dict[int, int] = {}
        """The offset at which each partition that is being read was last started."""
        self._consumer = clients.consumer(
            {"enable.partition.eof": True, "auto.offset.reset": "error", "fetch.wait.max.ms": fetch_wait_ms}
        )

    def start(self, number: int, offset: int) -> None:
        if not self._starts or number >= self._size:
            self._look_up()
        self.stop(number)
        self._consumer.incremental_assign([TopicPartition(self._topic, number, offset)])
        self._starts[number] = offset

    def stop(self, number: int) -> None:
        if self._starts.pop(number, None) is not None:
            self._consumer.incremental_unassign([TopicPartition(self._topic, number)])

    def known_end(self, number: int) -> int:
        return self._consumer.get_watermark_offsets(TopicPartition(self._topic, number), cached=True)[1]

    def close(self) -> None:
        close_consumer(self._consumer)

    def _look_up(self) -> None:
        """librdkafka would leave a partition that it has not heard of until its next scan, a second later."""
        with contextlib.suppress(KafkaException):
            self._size = len(self._consumer.list_topics(self._topic, _LOOK_UP_S).topics[self._topic].partitions)

    def _cause(self, error: KafkaError) -> str:
        return str(denial(error, f"the topic {self._topic}") or error.str())


class ConfluentReader(_AssignedConsumer):
    """The `Reader` port."""

    def read(self, count_max: int, bytes_max: int, timeout_ms: int) -> list[Fetched]:
        fetched: dict[int, Fetched] = {}
        cut_short = set()
        for number, run in groupby(
            take_messages(self._consumer, timeout_ms / 1000, count_max, bytes_max), Message.partition
        ):
            if number in self._starts and number not in cut_short:
                assert number is not None
                if not self._add(fetched.setdefault(number, Fetched(number)), run):
                    cut_short.add(number)
        return list(fetched.values())

    def _add(self, fetched: Fetched, messages: Iterable[Message]) -> bool:
        """False if what was fetched after these must be dropped."""
        number, append = fetched.number, fetched.records.append
        for message in messages:
            offset = message.offset() or 0
            if (error := message.error()) is None:
                traceparent, serial = headers_of(message)
                at_ms = message.timestamp()[1]
                append(Record(number, offset, at_ms, message.value(), message.key(), traceparent, serial))
            elif error.code() == KafkaError._PARTITION_EOF:
                append(Gap(offset))
            elif error.code() == KafkaError._BAD_COMPRESSION:
                # librdkafka would fetch this batch for ever. Its length is unknown, so step over one offset.
                self.start(number, following := max(offset, self._starts[number]) + 1)
                append(Gap(following, error.str()))
                return False
            else:
                fetched.error = self._cause(error)
                fetched.is_position_lost |= error.code() == KafkaError._AUTO_OFFSET_RESET
        return True


class ConfluentChangelogReader(_AssignedConsumer):
    """The `ChangelogReader` port."""

    def read(self, count_max: int, bytes_max: int) -> list[FetchedRows]:
        fetched: dict[int, FetchedRows] = {}
        messages = take_messages(self._consumer, 0, count_max, bytes_max) if self._starts else ()
        for number, run in groupby(messages, Message.partition):
            if number is not None and number in self._starts:
                self._add(fetched.setdefault(number, FetchedRows(number)), run)
        return list(fetched.values())

    def _add(self, fetched: FetchedRows, messages: Iterable[Message]) -> None:
        rows, last = fetched.rows, None
        for message in messages:
            if (error := message.error()) is None:
                rows[message.key() or b""], last, fetched.end = message.value(), message, None
            elif error.code() == KafkaError._PARTITION_EOF:
                fetched.end = message.offset()
            else:
                fetched.error = self._cause(error)
        if last is not None:
            fetched.rows_end = (last.offset() or 0) + 1

"""Commits offsets for a consumer group that has no members."""

import contextlib
from collections.abc import Mapping

from confluent_kafka import KafkaException, TopicPartition

from dueline._kafka import KafkaClients, close_consumer
from dueline_topics import Names


class ConfluentOffsets:
    """The `Offsets` port."""

    def __init__(self, clients: KafkaClients, names: Names) -> None:
        self._topic = names.commands
        self._consumer = clients.consumer({"group.id": names.scheduler_group})

    def commit(self, offsets: Mapping[int, int]) -> None:
        self._consumer.poll(0)  # Otherwise the answers to earlier commits pile up.
        with contextlib.suppress(KafkaException):
            self._consumer.commit(offsets=[TopicPartition(self._topic, *each) for each in offsets.items()])

    def close(self) -> None:
        close_consumer(self._consumer)

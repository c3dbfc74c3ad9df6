"""Follows a topic without joining a group."""

import contextlib
import threading
from collections.abc import Iterator

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from dueline.kafka import Contact, denial, end_offset
from dueline.settings import Settings


@contextlib.contextmanager
def follow(settings: Settings, topic: str, from_beginning: bool, stop: threading.Event) -> Iterator[Iterator[bytes]]:
    """Gives the values that are committed from now on, until `stop` is set."""
    contact = Contact(settings)
    with contextlib.closing(contact.consumer({"auto.offset.reset": "earliest"})) as consumer:
        partitions = [TopicPartition(topic, number) for number in range(contact.partition_count(consumer, topic))]
        for partition in partitions:
            partition.offset = OFFSET_BEGINNING if from_beginning else end_offset(consumer, partition)
        consumer.assign(partitions)
        yield _values(consumer, topic, stop)


def _values(consumer: Consumer, topic: str, stop: threading.Event) -> Iterator[bytes]:
    while not stop.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if (error := message.error()) is None:
            yield message.value() or b""
        elif denied := denial(error, f"the topic {topic}"):
            raise denied

"""Follows a topic without joining a group."""

import contextlib
import logging
import threading
from collections.abc import Iterator

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from dueline.kafka import Contact, denial, end_offset
from dueline.settings import Settings

log = logging.getLogger("dueline.tail")


@contextlib.contextmanager
def follow(settings: Settings, topic: str, from_beginning: bool, stop: threading.Event) -> Iterator[Iterator[bytes]]:
    """Gives the values that are committed from now on, until `stop` is set."""
    contact = Contact(settings)
    with contextlib.closing(contact.consumer({"auto.offset.reset": "earliest"})) as consumer:
        # A queue's topic appears with its first task, with as many partitions as the default queue's.
        found = contact.metadata(consumer, topic).topics[topic]
        is_new = found.error is not None and found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART
        count = contact.partition_count(consumer, settings.names.executions() if is_new else topic)
        while is_new and not stop.wait(0.5) and contact.metadata(consumer, topic).topics[topic].error:
            log.warning("Waiting for the first task of %s", topic)
        partitions = [TopicPartition(topic, number) for number in range(count)]
        for partition in partitions:
            partition.offset = OFFSET_BEGINNING if from_beginning or is_new else end_offset(consumer, partition)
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

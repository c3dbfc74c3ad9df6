"""Puts tasks' messages into the agent's transaction."""

import contextlib
from collections import Counter

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka import Message as KafkaMessage

from dueline.kafka import PRODUCER_FAILURES
from dueline_topics import Message
from dueline_topics.tracing import TRACEPARENT


class Mailer:
    """For one producer."""

    def __init__(self, producer: Producer, timeout_s: float) -> None:
        self._refusals: dict[str, str] = {}
        self._producer = producer
        self._timeout_s = timeout_s
        self._unflushed: Counter[str] = Counter()

    def send(self, message: Message, traceparent: bytes | None, batch_bytes: int) -> None:
        """A topic's limit is on a batch. librdkafka can neither size batches by topic nor split a refused one."""
        target, size = message.target, message.size_bytes(traceparent)
        if self._unflushed[target.topic] + size > batch_bytes:
            self.flush()
        self._unflushed[target.topic] += size
        value, key = bytes(message.payload_json), target.key
        if traceparent or target.headers:
            headers: dict[str, str | bytes | None] = {TRACEPARENT: traceparent} if traceparent else {}
            self._producer.produce(target.topic, value, key, on_delivery=self._note, headers=headers | target.headers)
        else:
            self._producer.produce(target.topic, value, key, on_delivery=self._note)

    def flush(self) -> None:
        """All that the producer holds."""
        self._unflushed.clear()
        if self._producer.flush(self._timeout_s):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "Kafka did not take the records in time"))

    def refusals(self) -> dict[str, str]:
        """By topic, why Kafka refused a message."""
        with contextlib.suppress(*PRODUCER_FAILURES):
            self._producer.poll(0)
        return self._refusals

    def _note(self, error: KafkaError | None, message: KafkaMessage) -> None:
        if error is not None and error.code() > 0:  # librdkafka's own codes say nothing about the topic.
            self._refusals[message.topic() or ""] = error.str()

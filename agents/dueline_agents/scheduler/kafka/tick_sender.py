"""Writes ticks to the command topic."""

import contextlib
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, Message

from dueline._kafka import KafkaClients


class ConfluentTickSender:
    """The `TickSender` port. A tick that is late is of no use, so it neither lingers nor tries for long."""

    def __init__(self, clients: KafkaClients, topic: str) -> None:
        self._producer = clients.producer({"linger.ms": 0, "message.timeout.ms": 1_000, "enable.idempotence": False})
        self._topic = topic

    def send(self, number: int, value: bytes, on_stored: Callable[[int], None] | None = None) -> None:
        def on_delivery(error: KafkaError | None, message: Message) -> None:
            if error is None and on_stored is not None:
                on_stored(message.timestamp()[1])

        with contextlib.suppress(KafkaException, BufferError):  # It counts as lost.
            self._producer.produce(self._topic, value, None, number, on_stored and on_delivery)

    def poll(self) -> None:
        self._producer.poll(0)

    def flush(self, timeout_s: float) -> None:
        self._producer.flush(timeout_s)

    def close(self) -> None:
        self._producer.purge()

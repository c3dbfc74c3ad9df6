"""Whether history is running. Its agents leave the time in an offset's metadata, where any onlooker can read it."""

import contextlib
import threading
import time
from typing import Final

from confluent_kafka import KafkaException, TopicPartition

from dueline._kafka import CONNECT_TIMEOUT_S, QUICK_START, KafkaClients, close_consumer, denial, error_of, failure_of
from dueline.settings import Settings

_PULSE_S: Final = 2.0


def keep_pulse(settings: Settings, stop: threading.Event) -> None:
    """The offset is the topic's end, so that a monitor of every group sees no lag in this one."""
    while not stop.is_set():
        consumer = KafkaClients(settings).consumer({"group.id": settings.names.history_pulse})
        with contextlib.suppress(KafkaException):
            while not stop.is_set():
                _, end = consumer.get_watermark_offsets(TopicPartition(settings.names.events, 0), CONNECT_TIMEOUT_S)
                consumer.commit(offsets=[TopicPartition(settings.names.events, 0, end, str(_now_ms()))])
                stop.wait(_PULSE_S)
                consumer.poll(0)
        close_consumer(consumer)  # One that has lost its brokers may never find them again.
        stop.wait(_PULSE_S)


def history_silent_ms(settings: Settings) -> int | None:
    """None if it has not run for as long as Kafka keeps offsets, or if this login may not know."""
    group = settings.names.history_pulse
    with contextlib.closing(KafkaClients(settings).consumer({"group.id": group}, QUICK_START)) as probe:
        asked_ms = _now_ms()
        try:
            [pulse] = probe.committed([TopicPartition(settings.names.events, 0)], CONNECT_TIMEOUT_S)
        except KafkaException as failure:
            if denial(error_of(failure), group):
                return None
            raise failure_of(failure, f"the group {group}") from None
    return asked_ms - int(pulse.metadata) if pulse.metadata and pulse.metadata.isdecimal() else None


def _now_ms() -> int:
    return time.time_ns() // 1_000_000

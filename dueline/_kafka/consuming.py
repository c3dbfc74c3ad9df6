"""Helpers for consumers."""

import threading
import time
from collections.abc import Iterable
from typing import Final, cast

from confluent_kafka import OFFSET_END, Consumer, KafkaException, Message, TopicPartition

from dueline._kafka.clients import CONNECT_TIMEOUT_S
from dueline._kafka.failures import failure_of
from dueline_topics.messages import SERIAL, TRACEPARENT, is_traceparent

_MESSAGES_PER_CONSUME: Final = 64


class MembershipWatch:
    """Notices that a consumer has been put out of its group, as it is by any long outage.

    Its owner should then make new clients. The last broker to stop reports that there are none, and a client
    that has believed it may never connect again.
    """

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._was_member = False
        self._check_at_s = 0.0

    def has_lapsed(self) -> bool:
        if (now_s := time.monotonic()) < self._check_at_s:
            return False
        self._check_at_s = now_s + 0.5
        was_member, self._was_member = self._was_member, bool(self._consumer.memberid())
        return was_member and not self._was_member


def take_messages(consumer: Consumer, timeout_s: float, count_max: int, bytes_max: int) -> list[Message]:
    """Waits for one message, then takes what has already come, until it has about that many messages or bytes.

    `consume` alone would wait out the whole timeout.
    """
    if (first := consumer.poll(timeout_s)) is None:
        return []
    messages, size_bytes = [first], len(first)
    while (count := min(count_max - len(messages), _MESSAGES_PER_CONSUME)) > 0 and size_bytes < bytes_max:
        more = consumer.consume(count, 0)
        messages += more
        size_bytes += sum(map(len, more))
        if len(more) < count:
            break
    return messages


def close_consumer(consumer: Consumer) -> None:
    """Closing one that has lost its brokers can take for ever, so this waits only as long as a sound one needs."""
    closing = threading.Thread(target=consumer.close, name="dueline-close", daemon=True)
    closing.start()
    closing.join(CONNECT_TIMEOUT_S)


def _end_offset(consumer: Consumer, partition: TopicPartition) -> int:
    try:
        return consumer.get_watermark_offsets(partition, CONNECT_TIMEOUT_S)[1]
    except KafkaException as failure:
        raise failure_of(failure, f"the topic {partition.topic}") from None


def at_end(consumer: Consumer, topic: str, numbers: Iterable[int]) -> list[TopicPartition]:
    """Those partitions, each at its end, with one request to each leader.

    OFFSET_END in an assignment is resolved later, and would miss a quick record.
    """
    if not (asked := [TopicPartition(topic, number, OFFSET_END) for number in numbers]):
        return []
    try:
        # In place of a time, OFFSET_END is how Kafka's protocol asks for the end.
        found = consumer.offsets_for_times(asked, CONNECT_TIMEOUT_S)
    except KafkaException as failure:
        raise failure_of(failure, f"the topic {topic}") from None
    # One that got no answer keeps OFFSET_END, so it is asked for alone.
    for partition, answer in zip(asked, found, strict=True):
        partition.offset = _end_offset(consumer, partition) if answer.error or answer.offset < 0 else answer.offset
    return asked


def headers_of(message: Message) -> tuple[bytes | None, bytes | None]:
    """Its traceparent, if that is valid, and its serial."""
    try:
        pairs = message.headers()
    except (UnicodeDecodeError, SystemError):
        pairs = None  # Some header's name is not UTF-8, which makes them all unreadable.
    if not pairs:
        return None, None
    headers = cast("dict[str, bytes | None]", dict(pairs))
    traceparent = headers.get(TRACEPARENT)
    return traceparent if traceparent and is_traceparent(traceparent) else None, headers.get(SERIAL)

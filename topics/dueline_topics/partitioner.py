"""Which partition a task belongs to."""

from typing import Final

from confluent_kafka import murmur2

# librdkafka's name for the same function. Its default, CRC32, gives other answers.
LIBRDKAFKA_PARTITIONER: Final = "murmur2_random"


def partition_of(key: str, count: int) -> int:
    """The partition that Java's default partitioner gives this key."""
    return murmur2(key.encode(), count)

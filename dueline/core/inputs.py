"""What a partition reads beside its table: the records of its log, and what is known of the topics it writes to."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Final, Protocol, final

from msgspec import Struct

from dueline_topics.limits import RECORD_BYTES_MAX

_SLOW_CYCLE_MS: Final = 50
_SLOW_CYCLES_MAX: Final = 100


class Record(Struct, gc=False):
    """A record of the command topic. No two have the same partition, offset and append time."""

    partition: int
    offset: int
    appended_ms: int
    value: bytes | None
    key: bytes | None = None
    traceparent: bytes | None = None
    serial: bytes | None = None

    def unique_id(self) -> str:
        """It stays unique when a task moves to another partition."""
        return "%x-%x-%x" % (self.appended_ms, self.partition, self.offset)  # noqa: UP031 (twice as fast)


def appended_ms_of(run_id: str) -> int:
    """When the command was appended whose `unique_id` the run id begins with. It is 0 for any other text."""
    try:
        return int(run_id.partition("-")[0], 16)
    except ValueError:
        return 0


@final
class Gap(Struct, gc=False):
    """Offsets up to `next_offset` that hold nothing to read: transaction markers, or else `fault` says why."""

    next_offset: int
    fault: str | None = None


@dataclass(frozen=True, slots=True)
class TopicAccess:
    """What an open destination's topic takes. It matters only for messages, since dueline's own take any execution."""

    bytes_max: int = RECORD_BYTES_MAX
    needs_key: bool = False


class Topics(Protocol):
    """What is known of the topics that a partition writes to. It may change between steps."""

    @property
    def size(self) -> int:
        """How many partitions every topic is known to have, or 0. Partition 0 resizes to it."""

    @property
    def access(self) -> Mapping[str, TopicAccess | str]:
        """By destination, what its topic takes or why it is closed. Tasks wait for one that is missing."""

    def want(self, destinations: Collection[str]) -> None:
        """Asks for these to be checked, so that they appear in `access`."""


@dataclass(slots=True)
class AssumedTopics:
    """`Topics` where there is no Kafka to ask. A destination is open unless `access` says otherwise."""

    size: int = 0
    access: dict[str, TopicAccess | str] = field(default_factory=dict)

    def want(self, destinations: Collection[str]) -> None:
        for destination in destinations:
            self.access.setdefault(destination, TopicAccess())


@dataclass(slots=True)
class Present:
    """The broker's time. It is ahead of the partition's, which stands at the last record that was applied.

    A lease that counted from a backlog's time could be over before its worker heard of it. So it counts from the
    caller's estimate of the present. That can only make a lease longer, and no other decision rests on it.
    """

    estimate_ms: int = 0
    _slow_cycles: deque[tuple[int, int]] = field(default_factory=partial(deque, maxlen=_SLOW_CYCLES_MAX))

    def note_published(self, present_ms: int) -> None:
        """The output of the last step has been published only now."""
        if self.estimate_ms and present_ms > self.estimate_ms + _SLOW_CYCLE_MS:
            self._slow_cycles.append((self.estimate_ms, present_ms))

    def published_at(self, decided_ms: int) -> int:
        """When a decision of that time was published, if that was slow."""
        return max((end for start, end in self._slow_cycles if start <= decided_ms < end), default=decided_ms)

    def at(self, now_ms: int) -> int:
        return now_ms if now_ms > self.estimate_ms else self.estimate_ms

"""All that an agent asks of Kafka and of its machine.

`kafka/` and `storage/` implement it, and so does the simulator's fake. `test_ports.py` holds the two to the
same behaviour. `number` is always a partition's number.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Final, Protocol

from dueline.core import Budget, Gap, Record, TopicAccess, WritableTable, Writes
from dueline_topics import Message

OutgoingRecord = tuple[bytes | str | None, bytes, bytes | None]
"""A key, a value and a traceparent."""
STUCK_MS: Final = 5_000
"""An agent whose loop has not turned for this long falls silent, so that others take its partitions."""


class TransactionFailed(Exception):
    """A transaction did not end as asked.

    It may or may not have committed. Only the changelog can tell, once a new producer has started.
    """

    def __init__(self, cause: str, refusals: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.refusals = refusals or {}
        """By topic, why Kafka refused a task's message."""


class StoreError(Exception):
    """The disk failed, or the files are corrupt."""


@dataclass(slots=True)
class Fetched:
    """What one read brought from one partition. At the partition's end, its last record is a `Gap` up to there."""

    number: int
    records: list[Record | Gap] = field(default_factory=list)
    error: str | None = None
    is_position_lost: bool = False
    """The log no longer has the offset that was being read."""


class Reader(Protocol):
    """Reads the committed records of chosen partitions of one topic. It is in no group."""

    def start(self, number: int, offset: int) -> None: ...

    def stop(self, number: int) -> None:
        """Drops what has been fetched and not yet read."""

    def read(self, count_max: int, bytes_max: int, timeout_ms: int) -> list[Fetched]:
        """Waits for a record, and takes what has come, up to about those limits. It lists a partition only once."""

    def known_end(self, number: int) -> int:
        """The partition's end as of the last fetch. It asks no broker."""

    def close(self) -> None: ...


@dataclass(slots=True)
class FetchedRows:
    """What one read brought from one partition of the changelog."""

    number: int
    rows: Writes = field(default_factory=dict)
    """The last value of each key."""
    rows_end: int | None = None
    """The offset after the last of them."""
    end: int | None = None
    """Set if nothing more can be read now. The offsets up to there hold markers and aborted rows."""
    error: str | None = None


class ChangelogReader(Protocol):
    """Like a `Reader`, but it never waits, and spends nothing on what a table does not need."""

    def start(self, number: int, offset: int) -> None: ...

    def stop(self, number: int) -> None: ...

    def read(self, count_max: int, bytes_max: int) -> list[FetchedRows]: ...

    def known_end(self, number: int) -> int: ...

    def close(self) -> None: ...


class Beacon(Protocol):
    """Writes an agent's presence to the topic `agents`. A record may be lost, or overtaken by the next."""

    def show(self, value: bytes, *, at_once: bool) -> None:
        """It is repeated every `BEAT_MS`, whatever the caller is doing, but for no longer than `STUCK_MS`."""

    def close(self) -> None: ...


class Offsets(Protocol):
    """Tells Kafka how far the commands have been applied, for whoever watches the scheduler's consumer lag."""

    def commit(self, offsets: Mapping[int, int]) -> None:
        """It does not wait, and may have no effect."""

    def close(self) -> None: ...


class Transactions(Protocol):
    """A transactional producer. Any call but `close` may raise `TransactionFailed`, after which it is of no more use.

    A `timestamp_ms` of None dates records by this machine's clock.
    """

    def init(self) -> bool:
        """Fences every earlier producer with this id, and ends its transaction. False if it must be called again."""

    def begin(self) -> None: ...

    def send(self, topic: str, number: int, records: Iterable[OutgoingRecord], timestamp_ms: int | None) -> None: ...

    def send_message(self, message: Message, traceparent: bytes | None, timestamp_ms: int | None) -> None:
        """Writes a task's payload to its target's topic."""

    def send_rows(self, number: int, rows: Writes, timestamp_ms: int | None) -> None:
        """Writes to the changelog."""

    def flush(self) -> dict[int, int]:
        """Waits until all that was sent is in its log. Returns the offset after each partition's last row."""

    def commit(self) -> None: ...

    def abort(self) -> None: ...

    def close(self) -> None: ...


class TickSender(Protocol):
    """Writes to the command topic outside any transaction. A record may be lost."""

    def send(self, number: int, value: bytes, on_stored: Callable[[int], None] | None = None) -> None:
        """`on_stored` is given the broker's append time, within a later `poll`."""

    def poll(self) -> None: ...

    def close(self) -> None: ...


class Probe(Protocol):
    """Asks the brokers about partitions that an agent is taking."""

    def group_offsets(self, numbers: Collection[int]) -> dict[int, int]:
        """What `Offsets` has committed. It is negative where nothing has been."""

    def fence(self, agent: str) -> None:
        """Aborts that agent's open transaction, and fails its producer."""

    def span(self, topic: str, number: int) -> tuple[int, int]:
        """A log's first offset and its end, which lies beyond any transaction that is still open."""


@dataclass(frozen=True, slots=True)
class TopicFacts:
    """What a takeover needs to know of the namespace's topics."""

    commands_id: str
    changelog_id: str
    size: int
    """How many partitions the command topic has."""
    smallest_size: int
    tombstone_retention_ms: int


class Admin(Protocol):
    """Requests that block, and so mostly run in the background. Each may raise `Unreachable` or `ConfigError`."""

    def reach(self) -> None:
        """Only checks that a broker answers."""

    def refuse_unfit_topics(self) -> None: ...

    def refuse_earlier_agents(self) -> None:
        """Raises `Unreachable` while the scheduler's group has members. Such agents do not heed the others' rows."""

    def reaches_every_broker(self) -> bool: ...

    def size(self) -> int:
        """How many partitions the command topic has."""

    def describe(self) -> TopicFacts: ...

    def probe(self) -> AbstractContextManager[Probe]: ...

    def match_sizes(self, known_size: int) -> int:
        """Returns the command topic's size. If that is above `known_size`, it first grows the other topics to match."""

    def check_destinations(
        self, destinations: list[str], partitions_min: int, queues_in_use: set[str]
    ) -> dict[str, TopicAccess | str]:
        """For each, how it is open or why it is not. It creates queues' topics, and leaves out what it cannot check."""

    def close(self) -> None: ...


class Kafka(Protocol):
    """Makes an agent's clients for one membership."""

    @property
    def admin(self) -> Admin: ...

    def reader(self, topic: str, fetch_wait_ms: int) -> Reader: ...

    def changelog_reader(self) -> ChangelogReader: ...

    def beacon(self) -> Beacon: ...

    def offsets(self) -> Offsets: ...

    def transactions(self) -> Transactions: ...

    def tick_sender(self) -> TickSender: ...


class Store(WritableTable, Protocol):
    """A partition's table on disk. A crash may undo its last writes, but each only whole. It may raise `StoreError`."""

    def clear(self, prefix: bytes) -> None: ...

    def close(self) -> None: ...


class Disk(Protocol):
    """Holds a store for each partition. As text, it is its location."""

    def stored(self) -> list[int]: ...

    def open(self, number: int) -> Store: ...

    def remove(self, number: int) -> None: ...


class Clock(Protocol):
    """The machine's own time, on which no decision about a task rests."""

    def monotonic_ms(self) -> int: ...

    def wall_ms(self) -> int: ...

    def sleep(self, duration_ms: int) -> None: ...


class Machine(Protocol):
    """Where an agent runs."""

    @property
    def agent_name(self) -> str:
        """The agent's transactional id. It outlives the process, so that a restart fences its own past."""

    @property
    def host(self) -> str: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def disk(self) -> Disk: ...

    def take_new_name(self) -> None:
        """It holds from the next `connect` on."""

    def connect(self) -> Kafka: ...

    def background(self) -> Executor: ...

    def share_memory(self, partitions: int) -> Budget:
        """The budget of each of that many partitions. It is always the same object, so running ones follow it."""

    def new_token(self) -> str:
        """A text that no call on any machine has returned before."""

"""What the changelog stores beside tasks' rows and payloads."""

from typing import Final

from msgspec import Struct, field

from dueline_topics import Poll
from dueline_topics.messages import Layout, Progress, PullScope

FORMAT: Final = 2


class Lease(Struct, array_like=True, frozen=True, gc=False, tag=FORMAT):
    """A running task's renewed lease. It is stored apart, so that a heartbeat does not rewrite the task's row."""

    tenant: str
    name: str
    expires_at: int
    progress: Progress | None = None


class StoredApp(Struct, array_like=True, frozen=True, gc=False, tag=FORMAT):
    """One version of an app."""

    version_json: bytes
    """An `AppVersion`. Its schedules are commands, which exist only as JSON."""


class RelayMark(Struct, array_like=True, frozen=True, gc=False, tag=FORMAT):
    """The last batch of one relay that was passed on."""

    number: int
    at_ms: int


class SerialPage(Struct, array_like=True, frozen=True, gc=False, tag=FORMAT):
    """Which of 1,024 serials of one producer have been seen. The lowest bit of the last byte is the first."""

    used_at: int
    bits: bytes


class QueueState(Struct, array_like=True):
    """How a queue stands in one partition."""

    is_paused: bool = False
    window: int | None = None
    offered: int = 0
    """How many runs are on its topic of offers, and not started."""
    heard_at: int = 0
    """When a worker that reads that topic last showed life."""


class Parked(Struct, array_like=True, frozen=True, gc=False, tag=FORMAT):
    """A command that waits for its task to arrive, with the record in which it was first appended."""

    tenant: str
    task_id: str
    parked_at: int
    partition: int
    offset: int
    appended_ms: int
    command: bytes
    key: bytes | None
    traceparent: bytes | None


class ParkingQueue(Struct, array_like=True):
    """The commands that are parked for one old owner. They have the places from `head` up to `tail`."""

    head: int = 0
    tail: int = 0
    unanswered: PullScope | None = None
    """Of the pull that is on its way."""


class Resize(Struct, array_like=True):
    """How far a partition is with its layout."""

    adopted_at: int = 0
    walk_from: bytes | None = None
    moved: int = 0
    parking: dict[int, ParkingQueue] = field(default_factory=dict)
    """One for each old owner that it still waits on."""


class Checkpoint(Struct, array_like=True, tag=FORMAT):
    """A partition's own state, written with every transaction that acts for it."""

    commands_topic_id: str = ""
    next_offset: int = 0
    now_ms: int = 0
    layout: Layout | None = None
    poll: Poll | None = None
    """What is left of a manual poll that spans cycles."""
    queues: dict[str, QueueState] = field(default_factory=dict)
    resize: Resize = field(default_factory=Resize)
    announced: Layout | None = None
    """On partition 0, the last resize that it started."""
    unsettled: list[int] = field(default_factory=list)
    """The partitions that have not reported the end of that."""
    lanes: list[int] = field(default_factory=list)
    """Those of the workers that have given credit."""

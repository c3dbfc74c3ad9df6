"""How Python workers and partitions trade credit for runs, many in a record. It is private, and may change."""

from typing import Annotated, Final, final

from msgspec import Meta, Raw, Struct, json

from dueline_topics.limits import (
    PAYLOAD_BYTES_MAX,
    QUEUES_MAX,
    RESULT_PAGE_BYTES_MAX,
    TARGET_BYTES_MAX,
    UPDATE_COMMANDS_MAX,
)
from dueline_topics.messages.commands import Finish, Heartbeat, Progress, Start
from dueline_topics.messages.results import ResultPage
from dueline_topics.messages.targets import HandlerTarget, TrackedTarget
from dueline_topics.messages.texts import Label, Name
from dueline_topics.names import WORKER_ADDRESS

REFRESH_MS: Final = 5_000
"""A worker sends each partition an update at least this often."""
HOLD_MS_MAX: Final = 2_500
"""A worker gives back a grant that it has not begun after this long."""
LONGEST_MAX: Final = 20
"""A worker names so many of its running attempts."""
JOINED: Final = "joined"
"""The `command_id` of the reply to a worker that the partition did not know."""
LEFT: Final = "left"
"""The `command_id` of the reply to a worker that is leaving. No grant follows it."""

_GRANT_OVERHEAD_BYTES: Final = 500
GRANT_BYTES_MAX: Final = _GRANT_OVERHEAD_BYTES + PAYLOAD_BYTES_MAX + max(TARGET_BYTES_MAX, RESULT_PAGE_BYTES_MAX)

_Total = Annotated[int, Meta(ge=0, le=2**62)]
WorkerAddress = Annotated[Label, Meta(pattern=f"^{WORKER_ADDRESS}")]
WorkerCommand = Finish | Heartbeat | Start


class Credit(Struct, array_like=True, gc=False):
    """How much of a queue a worker can take from one partition, beyond all that it has received from there.

    It replaces the last. The totals let the partition subtract the grants that are still on their way.
    """

    queue: Name
    received: _Total
    received_bytes: _Total
    room: _Total
    room_bytes: _Total


class RunningAttempt(Struct, array_like=True, gc=False):
    """An attempt that a worker has been running for so long."""

    tenant: Name
    task_id: Label
    work: str
    for_ms: _Total
    progress: Progress | None = None


class Activity(Struct, array_like=True, gc=False):
    """What a worker is doing, for whoever is on call."""

    slots: _Total
    running: _Total
    longest: Annotated[list[RunningAttempt], Meta(max_length=LONGEST_MAX)]


@final
class WorkerUpdate(Struct, tag_field="type", tag="worker_update", forbid_unknown_fields=True, omit_defaults=True):
    """All that a worker has to tell one partition. With no credit at all, the worker is leaving."""

    address: WorkerAddress
    name: Label
    sent_ms: _Total
    """By the worker's own monotonic clock."""
    credits: Annotated[list[Credit], Meta(max_length=QUEUES_MAX)]
    commands: Annotated[list[WorkerCommand], Meta(max_length=UPDATE_COMMANDS_MAX)] = []
    app: Name | None = None
    """The version of the app that it has declared. With none, it takes any run of its queues."""
    activity: Activity | None = None
    """Only partition 0 is told, and not with every update."""


class Grant(Struct, array_like=True, gc=False):
    """A run for one worker: under a lease, or if `is_offer`, for the worker to `start` once it has a free slot."""

    task_id: str
    tenant: str
    run_id: str
    execute_at: int
    target: TrackedTarget
    max_attempts: int
    timeout_ms: int | None
    lease_ms: int
    attempt: int
    token: str
    is_offer: bool
    is_suspect: bool
    """An earlier attempt's process died, so this one must have a process to itself."""
    traceparent: str | None
    payload: Raw
    has_args: bool = False
    """The payload is an object of the handler's arguments by name."""
    page: ResultPage | None = None
    """The first results of the tasks that it has waited for."""

    def size_bytes(self) -> int:
        """What it takes of a credit."""
        rest = self.page if type(self.target) is HandlerTarget else self.target
        return _GRANT_OVERHEAD_BYTES + len(self.payload) + (0 if rest is None else len(json.encode(rest)))


class Backlog(Struct, array_like=True, frozen=True, gc=False):
    """Due runs that wait for credit. If all are one tenant's, it names that tenant and their highest priority."""

    tenant: str | None = None
    priority: int = 0


@final
class Grants(Struct, tag_field="type", tag="grants", gc=False):
    """A partition's runs of one queue for one worker, or only news of its backlog."""

    queue: str
    as_of_ms: int
    """By the worker's clock, a time that none of these leases began before."""
    runs: list[Grant]
    backlog: Backlog | None = None


@final
class CreditLost(Struct, tag_field="type", tag="credit_lost"):
    """From a partition's new owner to all workers. Credit is kept only in memory, so they must send it again."""

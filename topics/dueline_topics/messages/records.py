"""What agents publish. Times are Unix milliseconds, and readers ignore fields that they do not know."""

from enum import StrEnum
from typing import Any, Final, final

from msgspec import Raw, Struct, field

from dueline_topics.limits import AHEAD_MAX
from dueline_topics.messages.commands import NO_PAYLOAD, Progress
from dueline_topics.messages.limiting import Limit
from dueline_topics.messages.numbers import decode_exactly
from dueline_topics.messages.reports import Report
from dueline_topics.messages.results import ResultPage, decode_result
from dueline_topics.messages.retry import Retry
from dueline_topics.messages.targets import MessageTarget, Target, TrackedTarget


class State(StrEnum):
    """Where a task is in its life. The first five are those of a task that has not ended."""

    PENDING = "pending"
    PAUSED = "paused"
    DISPATCHED = "dispatched"
    RUNNING = "running"
    RETRY_WAIT = "retry_wait"
    EMITTED = "emitted"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"
    EXPIRED = "expired"
    EXHAUSTED = "exhausted"


WAITING: Final = (State.PENDING, State.DISPATCHED, State.RETRY_WAIT)
"""The states of a task that has yet to start an attempt or be emitted."""
SUCCESSFUL: Final = (State.EMITTED, State.SUCCEEDED)
FINAL: Final = (State.EMITTED, State.SUCCEEDED, State.FAILED, State.CANCELED, State.EXPIRED, State.EXHAUSTED)


class Code(StrEnum):
    """Why a command was refused."""

    INVALID = "invalid"
    TOO_LARGE = "too_large"
    ALREADY_EXISTS = "already_exists"
    NOT_FOUND = "not_found"
    ALREADY_RUNNING = "already_running"
    ALREADY_FINISHED = "already_finished"
    IDEMPOTENCY_CONFLICT = "idempotency_conflict"
    NOT_OFFERED = "not_offered"
    STALE_LEASE = "stale_lease"
    FORBIDDEN = "forbidden"
    RATE_LIMITED = "rate_limited"


class Change(StrEnum):
    """What an event reports."""

    SCHEDULED = "scheduled"
    RESCHEDULED = "rescheduled"
    REPLACED = "replaced"
    OFFERED = "offered"
    WITHDRAWN = "withdrawn"
    STARTED = "started"
    INTERRUPTED = "interrupted"
    FINISHED = "finished"
    REAPED = "reaped"
    RETRIED = "retried"
    CANCELED = "canceled"
    EMITTED = "emitted"
    EXPIRED = "expired"
    UNDELIVERABLE = "undeliverable"
    UPSTREAM_FAILED = "upstream_failed"
    FIRED = "fired"
    SKIPPED = "skipped"
    EDITED = "edited"
    PAUSED = "paused"
    RESUMED = "resumed"
    EXHAUSTED = "exhausted"


class _Record(Struct, omit_defaults=True, gc=False):
    """A record that agents publish.

    Codes and states are typed as text, so that a reader survives those that a later agent adds.
    """


class _Carrier(_Record, kw_only=True):
    payload_json: Raw = field(name="payload", default_factory=NO_PAYLOAD.copy)

    @property
    def payload(self) -> Any:
        """The decoded payload. A number whose digits a float would lose is a `Decimal`."""
        return decode_exactly(self.payload_json)


class Execution(_Carrier):
    """One firing of a task. On the wire `traceparent` is a header; the Python client copies it here."""

    task_id: str
    tenant: str
    queue: str
    priority: int
    execute_at: int
    dispatched_at: int
    run_id: str
    traceparent: str | None = None


class Offer(Execution, kw_only=True):
    """An execution that a worker may run only once it has won `start`. With `args`, its payload is null."""

    target: TrackedTarget
    max_attempts: int
    timeout_ms: int | None = None
    args: dict[str, Raw] | None = None


class Message(Execution, kw_only=True):
    """A firing whose payload alone is written, to its target's topic."""

    target: MessageTarget
    size_bytes: int
    """At most, within a batch."""
    batch_bytes: int
    """How much its topic takes in one batch."""


class _Defined(_Carrier, kw_only=True):
    args_json: dict[str, Raw] | None = field(name="args", default=None)
    target: Target | None = None

    @property
    def args(self) -> dict[str, Any] | None:
        """A handler's arguments by name, decoded as the payload is. None if the task has a payload instead."""
        return None if self.args_json is None else {name: decode_exactly(raw) for name, raw in self.args_json.items()}


class Failure(_Defined):
    """What an `on_failure` handler is told: the task or run that has `failed` or `expired`, and why."""

    task_id: str
    run_id: str
    state: str
    execute_at: int
    attempt: int
    error: str


class _Tracked(_Defined, kw_only=True):
    retry: Retry | None = None
    timeout_ms: int | None = None
    lease_ms: int | None = None
    cron: str | None = None
    timezone: str | None = None
    every_ms: int | None = None
    start_at: int | None = None
    end_at: int | None = None
    max_runs: int | None = None
    jitter_ms: int | None = None
    overlap: str | None = None
    misfire: str | None = None
    limits: tuple[Limit, ...] | None = None
    on_failure: str | None = None
    if_failed: str | None = None
    tags: dict[str, str] | None = None
    runs: int | None = None
    """How many of a schedule's times have had a run."""
    skipped: int | None = None
    missed: int | None = None
    result_json: Raw = field(name="result", default_factory=NO_PAYLOAD.copy)

    @property
    def result(self) -> Any:
        """What the handler returned, decoded as the payload is. Raises `ResultNotKept`, with the cause."""
        return decode_result(self.result_json)


class OpenRun(_Record):
    """A schedule's run that has not ended."""

    run_id: str
    state: str
    execute_at: int
    attempt: int


class PlaceInLine(_Record):
    """Where a task waits for a permit. `ahead` is counted up to 10,000, and `waiting` counts all, itself included."""

    limit: Limit
    ahead: int
    waiting: int

    def __str__(self) -> str:
        at_least = "at least " * (self.ahead >= AHEAD_MAX)
        return f"{self.limit}, with {at_least}{self.ahead:,} of {self.waiting:,} waiting tasks ahead of it"


class Related(_Record):
    """How many tasks there are of some sort, and the ids of the first hundred."""

    count: int
    task_ids: tuple[str, ...]


class Task(_Tracked):
    """A task as `get` shows it. One that has ended no longer has its payload, unless it failed or is exhausted."""

    task_id: str
    tenant: str
    queue: str
    state: str
    priority: int
    execute_at: int | None
    """None only for a schedule that has no next time."""
    run_id: str
    created_at: int
    updated_at: int
    attempt: int
    start_within_ms: int | None = None
    waiting_for: str | None = None
    last_error: str | None = None
    last_run_at: int | None = None
    last_outcome: str | None = None
    open_runs: tuple[OpenRun, ...] = ()
    next_times: tuple[int, ...] = ()
    """A schedule's next few, `execute_at` first."""
    progress: Progress | None = None
    """What the running attempt last said of itself."""
    started_at: int | None = None
    """When its last attempt started, while it runs and once the task has ended with it."""
    place: PlaceInLine | None = None
    """While it is waiting for a `limit`."""
    after: Related | None = None
    """The tasks that it has named."""
    awaited: Related | None = None
    """Those of them that it still waits for."""
    followers: Related | None = None
    """The tasks that have named it."""
    upstream_failed: bool = False
    """It has failed only because one of those did, and is revived if that is retried."""
    rerun_at: int | None = None
    """When the further run is due that a debounced request has left for after this one."""
    stopping: bool = False
    """Its running attempt has been told to stop."""


class Event(_Tracked):
    """One change to a task. Only `scheduled` and `edited` carry the payload.

    `revision` rises with every change to an id for as long as the scheduler remembers it, so among the
    events of one `run_id` the highest is the latest, in whatever order they are read.
    """

    type: str
    task_id: str
    tenant: str
    queue: str
    state: str
    priority: int
    execute_at: int
    run_id: str
    at: int
    revision: int
    start_within_ms: int | None = None
    attempt: int | None = None
    worker: str | None = None
    started_at: int | None = None
    started_revision: int | None = None
    """With `started_at` and `run_id`, it names the attempt that the event begins or ends."""
    outcome: str | None = None
    error: str | None = None
    logs: str | None = None
    of_schedule: bool = False
    """Whether it concerns one run of a schedule, and not the task itself."""
    released_at: int | None = None
    """When a limit or other tasks stopped holding it back."""
    work: str | None = None
    """On an attempt's events and a failure's, what was to run, such as `handler charge` or `webhook shop.test`."""
    took_ms: int | None = None
    """How long the attempt ran, by its worker's clock."""
    retry_at: int | None = None
    """When the next attempt is due, for a run that has had to wait."""


@final
class Refusal(_Record):
    """Why a command had no effect."""

    code: str
    message: str


class Reply(_Record):
    """The answer to one command. It is true if the command took effect."""

    command_id: str | None
    ok: bool
    error: Refusal | None = None
    task_id: str | None = None
    state: str | None = None
    execute_at: int | None = None
    run_id: str | None = None
    task: Task | None = None
    lease_token: str | None = None
    attempt: int | None = None
    lease_ms: int | None = None
    waited_ms: int | None = None
    """How long a `start` waited to be applied. Its lease began that much after Kafka stored it."""
    stop: bool | None = None
    report: Report | None = None
    repeated: bool = False
    """The idempotency key had been used, so this is the first command's answer and nothing was changed."""
    page: ResultPage | None = None

    def __bool__(self) -> bool:
        return self.ok

    @property
    def code(self) -> str | None:
        return self.error.code if self.error else None

    @property
    def message(self) -> str | None:
        return self.error.message if self.error else None


class Rejection(_Record):
    """A record that was unreadable or refused. `command` is its text, trimmed to fit."""

    error: Refusal
    partition: int
    offset: int
    tenant: str | None
    task_id: str | None
    command: str | None

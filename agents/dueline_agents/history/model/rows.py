"""What history stores. Each row's fields are in the order of its table's columns, the key first."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Final, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

from dueline import DuelineError
from dueline._telemetry.causes import Cause
from dueline.core import LATENESS_BOUNDS_MS

T = TypeVar("T")
Position = tuple[str | int, ...]
"""Where a list goes on."""

RELEASED: Final = "released"
SCHEDULE: Final = "schedule"
ALL_TENANTS: Final = ""
LATE: Final = (*(f"late<={bound_ms}" for bound_ms in LATENESS_BOUNDS_MS), "later")
TOOK_BOUNDS_MS: Final = (1, 2, 5, *LATENESS_BOUNDS_MS[:8], 5_000, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000)
TOOK: Final = (*(f"took<={bound_ms}" for bound_ms in TOOK_BOUNDS_MS), "longer")


class RecordPosition(NamedTuple):
    """Where a record of events lies, and when it was written."""

    partition: int
    offset: int
    at_ms: int


class Unavailable(DuelineError):
    """The error for a database that does not answer, or cannot be written to for now."""


class TaskRow(Struct, gc=False):
    """One use of a task id. `merging.TASK` says which event each group of fields comes from."""

    tenant: str
    task_id: str
    run_id: str
    created_at: int

    revision: int
    state: str
    queue: str
    priority: int
    execute_at: int
    updated_at: int
    ended_at: int | None
    attempt: int
    result: str | None

    defined_revision: int = 0
    handler: str | None = None
    kind: str | None = None
    definition: str | None = None
    payload: str | None = None

    error_revision: int = 0
    last_error: str | None = None

    retry_at: int | None = None
    work: str | None = None
    tags: str | None = None
    cause: str | None = None


class RunRow(Struct, gc=False):
    """One run of a schedule."""

    tenant: str
    task_id: str
    execute_at: int
    run_id: str
    revision: int
    state: str
    updated_at: int
    attempt: int
    error: str | None
    cause: str | None


class AttemptRow(Struct, gc=False):
    """One attempt at a run.

    `revision` is its run's as it started. Its number is not unique, since `retry` counts from 1 again.
    """

    tenant: str
    task_id: str
    started_at: int
    run_id: str
    revision: int
    of_schedule: bool
    attempt: int
    execute_at: int
    worker: str | None
    state: str
    ended_at: int | None
    result: str | None
    error: str | None
    logs: str | None

    def position(self) -> Position:
        return self.started_at, self.run_id, self.revision


class FailureRow(Struct, gc=False):
    """An attempt or a message that failed, and the state that it left its run in."""

    failed_at: int
    tenant: str
    task_id: str
    run_id: str
    revision: int
    queue: str
    state: str
    attempt: int
    cause: str


class RejectionRow(Struct, gc=False):
    """A command that was refused."""

    rejected_at: int
    partition: int
    offset: int
    tenant: str | None
    task_id: str | None
    code: str
    message: str
    command: str | None


class ChangeRow(Struct, gc=False):
    """Something that was done to a task, such as a retry or a move."""

    tenant: str
    task_id: str
    at: int
    run_id: str
    revision: int
    type: str
    execute_at: int

    def position(self) -> Position:
        return self.at, self.run_id, self.revision


class TagRow(Struct, gc=False):
    """A tag that a task has had, as `NAME:VALUE`. It only indexes `TaskRow.tags`, which says whether it still has."""

    tag: str
    tenant: str
    task_id: str
    run_id: str


class FailureGroup(Struct, gc=False):
    """A tenant's failures of one work with one cause, since they were last dismissed. The sample is the last one."""

    tenant: str
    cause: str
    """The group's id."""
    work: str | None
    kind: str
    place: str
    count: int
    first_at: int
    last_at: int
    sample_task_id: str
    sample: str


class Backlog(NamedTuple):
    """How many one-off tasks of some queue and work are due and have not started."""

    queue: str
    work: str | None
    due: int


class TaskFilter(Struct, frozen=True):
    """The conditions on a list of tasks. With no tenant, it covers all."""

    tenant: str | None = None
    state: str | None = None
    queue: str | None = None
    handler: str | None = None
    prefix: str | None = None
    kind: str | None = None
    tags: tuple[str, ...] = ()
    since_ms: int | None = None
    until_ms: int | None = None
    """The two bound when it ended, or else when it is due. The second is not included."""
    cause: str | None = None
    """The group of its last failure."""
    run_state: Literal["failed", "running"] | None = None
    """Only schedules whose last run has failed, or is running. `cause` and the times are then of that run."""


class Page(Struct, Generic[T]):
    """One page of a list. It may hold fewer items than were asked for, and still not be the last."""

    items: list[T]
    next_position: Position | None


def cause_id(work: str | None, cause: Cause) -> str:
    return blake2b(f"{work}\n{cause.kind}\n{cause.place}".encode(), digest_size=8).hexdigest()


def tags_column(tags: Mapping[str, str]) -> str:
    """Each tag has a line of its own, with a line break on both sides."""
    return "".join(f"\n{name}:{value}" for name, value in tags.items()) + "\n"


def tags_in(column: str | None) -> list[str]:
    return column.strip("\n").split("\n") if column else []


def storable(text: str) -> str:
    """PostgreSQL takes no zero byte, so every store shows Unicode's symbol for one."""
    return text.replace("\0", "\u2400")

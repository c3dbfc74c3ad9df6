"""The part of a task's row that ties it to limits, to other tasks and to tags. Most tasks have none."""

from typing import Final, Literal

from msgspec import Struct

from dueline_topics import Limit
from dueline_topics.messages.notes import Gate

Hold = Literal["limit", "tasks"]
"""What holds a task back whatever its time is."""


class After(Struct, array_like=True, frozen=True, gc=False):
    """How the tasks stand that this one has named. Each also has a `Dependency` row."""

    if_failed: str
    count: int
    awaited: int
    failed: int = 0
    result_bytes: int = 0
    error: str | None = None
    """Set while this task has failed because one of those did."""


class DeferredStart(Struct, array_like=True, frozen=True, gc=False):
    """A worker's `start` that came a moment before a rate allows it."""

    worker: str
    token: str
    reply_to: str | None
    command_id: str | None
    sent_ms: int
    applied_ms: int


class Permits(Struct, array_like=True, frozen=True, gc=False):
    """A due run's way through its limits. It has permits for the first `held` gates, and waits at the next."""

    gates: tuple[Gate, ...]
    due_at: int
    ticket: int
    held: int = 0
    not_before: int = 0
    is_ready: bool = False
    """It has them all, and `not_before` is near enough for it to be dispatched."""
    wake_at: int | None = None
    """When to look at it again, if it has them all and has not started."""
    start: DeferredStart | None = None

    def has_rate(self) -> bool:
        """Rates are the last gates."""
        return bool(self.gates[-1].per_ms)


class Ties(Struct, array_like=True, frozen=True, gc=False):
    """With None for `limits` or `on_failure`, a task leaves that to its handler's declaration."""

    limits: tuple[Limit, ...] | None = None
    on_failure: str | None = None
    after: After | None = None
    permits: Permits | None = None
    released_at: int | None = None
    """When a limit or another task last stopped holding it back. Its lateness counts from then."""
    followers: int = 0
    burst_began_at: int | None = None
    """When the first of the debounced requests came that it stands for."""
    rerun_at: int | None = None
    """Set while it has a `Rerun` row."""
    tags: dict[str, str] | None = None

    def hold(self) -> Hold | None:
        if self.after is not None and self.after.awaited:
            return "tasks"
        return None if self.permits is None or self.permits.is_ready else "limit"

    def terms(self) -> "Ties":
        """Only what the task was scheduled with, and a schedule passes on to its runs."""
        return Ties(self.limits, self.on_failure, tags=self.tags)


NO_TIES: Final = Ties()

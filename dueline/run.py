"""What a handler is told, and what it may raise."""

import math
import time
from dataclasses import dataclass, field

from dueline.durations import Duration, milliseconds


@dataclass(slots=True)
class Run:
    """One attempt at one firing. `run_id` is the same for every attempt, so it can be an idempotency key."""

    task_id: str
    run_id: str
    attempt: int
    execute_at: int
    """Unix milliseconds."""
    tenant: str
    traceparent: str | None = None
    _stop_at_s: float = field(default=math.inf, repr=False)
    _has_seen_stop: bool = field(default=False, repr=False)

    @property
    def stopping(self) -> bool:
        """True once the handler should give up: it was interrupted, timed out, or is about to lose its lease.

        A handler that has seen this true has not succeeded, even if it then returns.
        """
        if time.monotonic() >= self._stop_at_s:
            self._has_seen_stop = True
        return self._has_seen_stop


class Fail(Exception):
    """Fails the task for good, however many attempts are left."""


class RetryAfter(Exception):
    """Fails this attempt, and sets the wait before the next in place of the backoff."""

    def __init__(self, delay: Duration) -> None:
        self.delay_ms = max(0, milliseconds(delay))
        super().__init__(f"the handler asked for a retry after {self.delay_ms} ms")

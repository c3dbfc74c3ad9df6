"""What a partition says about itself when it is inspected. Times are Unix milliseconds, by its own log."""

from msgspec import Struct

from dueline_topics.messages.credit import RunningAttempt
from dueline_topics.messages.declarations import HandlerSettings, Parameter


class QueueReport(Struct):
    """How many tasks a queue has in each condition."""

    queue: str
    is_paused: bool = False
    waiting: int = 0
    """Not yet due, or held back by a limit or by other tasks."""
    due: int = 0
    """Due and not started: the queue's depth."""
    running: int = 0
    failed: int = 0
    oldest_due_at: int | None = None
    rates: tuple[float, ...] = (0, 0, 0)
    """Added, started and failed, a second."""
    waiting_for_limit: int = 0
    waiting_for_tasks: int = 0
    """Both are among `waiting`."""
    expired: int = 0
    """In the last minute."""
    due_for_workers: int = 0
    """Those of `due` that a worker or runner must run."""
    has_worker: bool = True
    """False if none has shown life lately, whether or not one is needed."""
    is_declared: bool = False
    """Set only without a worker: an app that is in use has handlers on this queue."""
    stranded: dict[str, int] = {}
    """By handler, due tasks that none of the queue's workers can run."""


class WorkerReport(Struct):
    """A live Python worker or runner, as it last told of itself."""

    name: str
    queues: list[str]
    slots: int
    running: int
    longest: list[RunningAttempt]


class DeclaredHandler(Struct):
    """A handler of an app that is in use, and how many live workers have it."""

    name: str
    settings: HandlerSettings
    parameters: list[Parameter]
    workers: int


class Report(Struct):
    """The private answer to `inspect`."""

    partition: int
    now: int
    previous: int
    count: int
    tasks: int
    """All that it remembers, ended or not."""
    queues: list[QueueReport]
    moved: int
    """How many tasks it has sent away in the last resize."""
    to_move: int
    """An estimate of how many more it must send. It is 0 only once there are none."""
    grace_ends_at: int | None
    """Until then it expects commands from producers that have not noticed the last resize."""
    waiting_on: list[int]
    parked: int
    is_settled: bool
    """On partition 0, whether every partition is."""
    problems: list[str] = []
    """Why some due tasks cannot leave until an operator acts."""
    workers: list[tuple[str, str]] = []
    """The name and queue of each worker that gives it credit, as far as they fit."""
    at_work: list[WorkerReport] = []
    handlers: list[DeclaredHandler] = []
    """Each of these two only if it was asked about."""

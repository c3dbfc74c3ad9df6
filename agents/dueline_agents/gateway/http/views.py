"""What responses hold. The OpenAPI document is made from these types."""

from typing import Annotated, Any, Final, Generic, TypeVar

from msgspec import UNSET, Meta, Raw, Struct, defstruct, field, structs

from dueline import OpenRun, Task
from dueline_agents.history import AttemptRow, RejectionRow, RunRow
from dueline_topics import Refusal, Reply
from dueline_topics.calendar import format_time
from dueline_topics.messages import NO_PAYLOAD, HandlerSettings, Parameter, QueueReport
from dueline_topics.validation import redacted

T = TypeVar("T")
Moment = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]

REPLAYED: Final = "Idempotent-Replayed"
"""The header that says of a single command what `Answer.repeated` says in a batch."""


def _with_moments(kind: type[Struct], **retyped: Any) -> type[Struct]:
    """The same record, but for its times, whose names all end in `_at`."""
    fields = []
    for each in structs.fields(kind):
        moment = Moment if each.type is int else Moment | None
        spec = field(name=each.encode_name, default=each.default, default_factory=each.default_factory)  # type: ignore[call-overload]
        fields.append((each.name, retyped.get(each.name, moment if each.name.endswith("_at") else each.type), spec))
    return defstruct(kind.__name__, fields, kw_only=True, omit_defaults=True, namespace={"__doc__": kind.__doc__})


OpenRunView: Final = _with_moments(OpenRun)
TaskView: Final = _with_moments(Task, open_runs=tuple[OpenRunView, ...], next_times=tuple[Moment, ...])  # type: ignore[valid-type]
_TASK_TIMES: Final = [name for name in Task.__struct_fields__ if name.endswith("_at")]


class Listing(Struct, Generic[T]):
    """One page. It may be short, or even empty, and still have a `next_cursor`."""

    items: list[T]
    next_cursor: str | None


class Accepted(Struct):
    """Kafka has the command, and no agent has answered it yet."""

    task_id: str


class Answer(Struct, omit_defaults=True):
    """A command's reply. `ok` is null if Kafka has the command, and no agent has answered it yet.

    `repeated` is true if its idempotency key had been used, so that this is the first answer and nothing was changed.
    """

    command_id: str | None
    ok: bool | None
    error: Refusal | None = None
    task_id: str | None = None
    state: str | None = None
    execute_at: Moment | None = None
    run_id: str | None = None
    task: TaskView | None = None  # type: ignore[valid-type]
    repeated: bool = False


class Attempt(Struct):
    """One try at a run."""

    run_id: str
    attempt: int
    state: str
    execute_at: Moment
    started_at: Moment
    finished_at: Moment | None
    worker: str | None
    result: Raw
    error: str | None
    logs: str | None


class Run(Struct):
    """One firing of a schedule."""

    run_id: str
    state: str
    execute_at: Moment
    updated_at: Moment
    attempt: int
    error: str | None


class Rejected(Struct):
    """A command that was refused. `command` is its text, trimmed and without a webhook's secrets."""

    rejected_at: Moment
    tenant: str | None
    task_id: str | None
    error: Refusal
    command: str | None
    partition: int
    offset: int


class Queue(Struct):
    """`depth` counts the tasks that are due and have not started. The rates are over the last minute."""

    queue: str
    paused: bool
    depth: int
    waiting: int
    running: int
    failed: int
    oldest_due_at: Moment | None
    added_per_second: float
    started_per_second: float
    failed_per_second: float


class Handler(Struct):
    """A handler, a webhook's host or a script. Figures are of the last hour, and the rate of the last 5 minutes.

    A duration is the bound of its bucket. `due` counts one-off tasks that wait to start. `workers` is null if no agent
    answered, and `settings` and `parameters` if no app declares it.
    """

    kind: str
    name: str
    workers: int | None
    settings: HandlerSettings | None
    parameters: list[Parameter] | None
    started: int
    failed: int
    started_per_second: float
    failure_share: float | None
    duration_p50_ms: int | None
    duration_p99_ms: int | None
    lateness_p99_ms: int | None
    due: int


class Bulk(Struct):
    """What one call did. Give its `as_of` to every later one, so that they leave newer tasks and failures alone."""

    tenant: Annotated[str | None, Meta(description="whose tasks it looked at, or null for all tenants")]
    matched: int
    changed: int
    as_of: Moment
    next_cursor: str | None
    warning: Annotated[str | None, Meta(description="set if history is out of date, so that tasks may be missed")]


class HistoryAge(Struct):
    """How far the lists trail the scheduler."""

    behind_ms: int
    warning: Annotated[str | None, Meta(description="set if history is not running, or is over 30 s behind")]


class QueueState(Struct):
    queue: str
    paused: bool


class Health(Struct):
    status: str


def task(shown: Task) -> Struct:
    fields = structs.asdict(shown)
    for name in _TASK_TIMES:
        fields[name] = _moment(fields[name])
    fields["target"] = shown.target and shown.target.shown()  # History may have it with less hidden.
    fields["next_times"] = tuple(map(format_time, shown.next_times))
    fields["open_runs"] = tuple(
        OpenRunView(**structs.asdict(run) | {"execute_at": _moment(run.execute_at)}) for run in shown.open_runs
    )
    return TaskView(**fields)


def summary(shown: Task) -> Struct:
    return structs.replace(task(shown), payload_json=UNSET, result_json=UNSET)


def answer(reply: Reply, task_id: str | None) -> Answer:
    shown = reply.task and task(reply.task)
    outcome = (reply.state, _moment(reply.execute_at), reply.run_id)
    return Answer(reply.command_id, reply.ok, reply.error, task_id, *outcome, shown, reply.repeated)


def attempt(row: AttemptRow) -> Attempt:
    times = (format_time(row.execute_at), format_time(row.started_at), _moment(row.ended_at))
    result = Raw(row.result) if row.result else NO_PAYLOAD
    return Attempt(row.run_id, row.attempt, row.state, *times, row.worker, result, row.error, row.logs)


def run(row: RunRow) -> Run:
    return Run(row.run_id, row.state, format_time(row.execute_at), format_time(row.updated_at), row.attempt, row.error)


def rejected(row: RejectionRow) -> Rejected:
    error, command = Refusal(row.code, row.message), command_text(row)
    return Rejected(format_time(row.rejected_at), row.tenant, row.task_id, error, command, row.partition, row.offset)


def command_text(row: RejectionRow) -> str | None:
    """The refused command without a webhook's secrets. History may have it with less hidden."""
    return row.command and redacted(row.command.encode()).decode()


def queue(report: QueueReport) -> Queue:
    counts = (report.due, report.waiting, report.running, report.failed)
    added, started, failed = (round(each, 3) for each in report.rates)
    return Queue(report.queue, report.is_paused, *counts, _moment(report.oldest_due_at), added, started, failed)


def _moment(time_ms: int | None) -> str | None:
    return None if time_ms is None else format_time(time_ms)

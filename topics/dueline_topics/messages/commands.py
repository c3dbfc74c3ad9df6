"""The commands that applications write to the command topic. See `descriptions` for what a description is for."""

from typing import Annotated, Final, Literal, final

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from dueline_topics.limits import AFTER_MAX, CRON_CHARS_MAX, LEASE_MS_MIN, NAME_CHARS_MAX, PRIORITY_MAX, TIME_MAX_MS
from dueline_topics.messages.limiting import Limits
from dueline_topics.messages.option_kinds import Option, options_of
from dueline_topics.messages.option_kinds import OptionGroup as Group
from dueline_topics.messages.option_kinds import OptionKind as Kind
from dueline_topics.messages.retry import Milliseconds, Retry
from dueline_topics.messages.targets import ScriptTarget, Target, WebhookTarget
from dueline_topics.messages.texts import Label, Name, Tags, TaskId
from dueline_topics.names import DEFAULT_QUEUE, DEFAULT_TENANT, SCRIPTS_QUEUE, WEBHOOKS_QUEUE

NO_PAYLOAD: Final = Raw(b"null")
LEASE_MS_DEFAULT: Final = 30_000
WEBHOOK_TIMEOUT_MS_DEFAULT: Final = 30_000

_DEFAULT_QUEUES: Final[dict[type, str]] = {WebhookTarget: WEBHOOKS_QUEUE, ScriptTarget: SCRIPTS_QUEUE}

Priority = Annotated[int, Meta(ge=-PRIORITY_MAX, le=PRIORITY_MAX, description="an integer within ±(2^53 - 1)")]
Time = Annotated[int | float | str, Meta(description="RFC 3339 with an offset, or Unix milliseconds")]
Allowance = Annotated[
    int, Meta(ge=1, le=TIME_MAX_MS, description=f"a whole number of milliseconds, from 1 to {TIME_MAX_MS}")
]
OnConflict = Annotated[Literal["reject", "replace", "debounce"], Meta(description="'reject', 'replace' or 'debounce'")]
After = Annotated[list[TaskId], Meta(max_length=AFTER_MAX, description=f"an array of up to {AFTER_MAX:,} tasks' ids")]
IfFailed = Annotated[Literal["fail", "run"], Meta(description="'fail' or 'run'")]
Arguments = Annotated[dict[str, Raw], Meta(description="an object of a handler's arguments by name")]
CronText = Annotated[str, Meta(max_length=CRON_CHARS_MAX, description=f"text of up to {CRON_CHARS_MAX} characters")]
ZoneName = Annotated[str, Meta(min_length=1, max_length=NAME_CHARS_MAX, description="a name such as Europe/Berlin")]
RunCount = Annotated[int, Meta(ge=1, le=PRIORITY_MAX, description="an integer from 1 to 2^53 - 1")]
Overlap = Annotated[
    Literal["skip", "buffer", "cancel_previous", "allow"],
    Meta(description="'skip', 'buffer', 'cancel_previous' or 'allow'"),
]
Misfire = Annotated[Literal["run_once", "run_all", "skip"], Meta(description="'run_once', 'run_all' or 'skip'")]
LeaseMs = Annotated[
    int, Meta(ge=LEASE_MS_MIN, le=TIME_MAX_MS, description=f"a whole number of milliseconds, {LEASE_MS_MIN} or more")
]
_Amount = Annotated[int, Meta(ge=0, le=PRIORITY_MAX)] | Annotated[float, Meta(ge=0, le=PRIORITY_MAX)]
Outcome = Annotated[
    Literal["succeeded", "failed", "canceled", "released"],
    Meta(description="'succeeded', 'failed', 'canceled' or 'released'"),
]


class Progress(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How much of its work a running attempt has done, and how much there is if it knows."""

    done: _Amount
    of: _Amount | None = None

    def __str__(self) -> str:
        return f"{self.done:,}" if self.of is None else f"{self.done:,} of {self.of:,}"


class Envelope(Struct, kw_only=True, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    """The fields that any command may carry."""

    tenant: Name = DEFAULT_TENANT
    reply_to: Label | None = None
    command_id: Label | None = None


@final
class Schedule(Envelope, tag="schedule"):
    """Emit a task, or have its `target` carry it out.

    Once: at `execute_at`, after `delay_ms`, or now. Or again and again: by `cron`, or `every_ms`.
    """

    # A field with an `Option` is also a keyword argument, a flag, a column of imports and a part of HTTP's bodies.
    task_id: TaskId
    execute_at: Annotated[
        Time | UnsetType,
        Option(Kind.TIME, "RFC 3339 with an offset, or Unix ms.", Group.TIMING, flags=("--at", "--execute-at")),
    ] = UNSET
    delay_ms: Annotated[
        Milliseconds | UnsetType,
        Option(Kind.DURATION, "From now, such as 500ms, 10s, 5m, 2h or 7d.", Group.TIMING, flags=("--in", "--delay")),
    ] = UNSET
    priority: Annotated[Priority | None, Option(Kind.INTEGER, "Higher goes first.", Group.TIMING)] = None
    payload: Annotated[Raw, Option(Kind.JSON, "Any JSON, passed on as it is.")] = field(default_factory=NO_PAYLOAD.copy)
    queue: Annotated[Name | None, Option(Kind.NAME, "[default: the target's own, else default]")] = None
    start_within_ms: Annotated[
        Allowance | None, Option(Kind.DURATION, "Let it expire rather than run later than this.")
    ] = None
    on_conflict: Annotated[OnConflict, Option(Kind.CHOICE, "If the id is pending.")] = "reject"
    idempotency_key: Annotated[
        Label | None, Option(Kind.TEXT, "Makes a repeat of this command harmless.", metavar="KEY")
    ] = None
    target: Annotated[Target | None, Option(Kind.JSON, None)] = None
    retry: Annotated[Retry | None, Option(Kind.JSON, None, Group.ATTEMPTS)] = None
    timeout_ms: Annotated[
        Allowance | None,
        Option(
            Kind.DURATION,
            "The limit on one attempt.  [default: 30s for a webhook]",
            Group.ATTEMPTS,
            flags=("--attempt-timeout",),
        ),
    ] = None
    lease_ms: Annotated[
        LeaseMs | None, Option(Kind.DURATION, "The limit on a worker's silence.  [default: 30s]", Group.ATTEMPTS)
    ] = None
    cron: Annotated[
        CronText | UnsetType,
        Option(Kind.TEXT, "Run it again and again, at these times.", Group.RECURRENCE, metavar="EXPR"),
    ] = UNSET
    timezone: Annotated[
        ZoneName | None,
        Option(Kind.ZONE, "With --cron: an IANA name.  [default: UTC]", Group.RECURRENCE, metavar="ZONE"),
    ] = None
    every_ms: Annotated[
        Allowance | UnsetType, Option(Kind.DURATION, "Run it again and again, this often.", Group.RECURRENCE)
    ] = UNSET
    start_at: Annotated[
        Time | None, Option(Kind.TIME, "No run before this time. An interval counts from it.", Group.RECURRENCE)
    ] = None
    end_at: Annotated[Time | None, Option(Kind.TIME, "No run after this time.", Group.RECURRENCE)] = None
    max_runs: Annotated[RunCount | None, Option(Kind.INTEGER, "End after this many runs.", Group.RECURRENCE)] = None
    jitter_ms: Annotated[
        Milliseconds | None, Option(Kind.DURATION, "Delay each run by up to this much.", Group.RECURRENCE)
    ] = None
    overlap: Annotated[
        Overlap | None, Option(Kind.CHOICE, "If the last run is open.  [default: skip]", Group.RECURRENCE)
    ] = None
    misfire: Annotated[
        Misfire | None, Option(Kind.CHOICE, "For missed times.  [default: run_once]", Group.RECURRENCE)
    ] = None
    args: Annotated[
        Arguments | None, Option(Kind.JSON, "A handler's arguments by name, as a JSON object, in place of --payload.")
    ] = None
    limits: Annotated[Limits | None, Option(Kind.JSON, None)] = None
    after: Annotated[
        After | None, Option(Kind.IDS, "Wait until this task has succeeded. May be repeated.", metavar="ID")
    ] = None
    if_failed: Annotated[
        IfFailed | None, Option(Kind.CHOICE, "If a task in --after does not succeed.  [default: fail]")
    ] = None
    on_failure: Annotated[
        Label | None, Option(Kind.HANDLER, "Run this handler if the task fails for good or expires.", metavar="HANDLER")
    ] = None
    max_delay_ms: Annotated[
        Milliseconds | None, Option(Kind.DURATION, "With --on-conflict debounce: the longest that it is put off.")
    ] = None
    tags: Annotated[Tags | None, Option(Kind.JSON, None)] = None
    payload_json: Annotated[str, Meta(description="the payload's JSON as text, in place of `payload`")] | None = None
    args_json: Annotated[str, Meta(description="the arguments' JSON as text, in place of `args`")] | None = None

    def queue_or_default(self) -> str:
        return self.queue or _DEFAULT_QUEUES.get(type(self.target), DEFAULT_QUEUE)


class TaskChange(Envelope):
    """A command that changes a stored task. With `run_id`, it leaves a later task that has the same id alone."""

    task_id: TaskId
    run_id: Label | None = None


class Reschedule(TaskChange, tag="reschedule", kw_only=True):
    """Give a waiting task, or a schedule's next run, another time, and perhaps another priority."""

    execute_at: Time | UnsetType = UNSET
    delay_ms: Milliseconds | UnsetType = UNSET
    priority: Priority | None = None


class Cancel(TaskChange, tag="cancel", kw_only=True):
    """Call off a waiting task or a schedule. A running task is refused, unless `interrupt` tells it to stop.

    With the `run_id` of a schedule's open run, it acts on that run alone.
    """

    interrupt: bool = False


class Get(Envelope, tag="get"):
    """Reply with the task."""

    task_id: TaskId


class Results(Envelope, tag="results"):
    """Reply with a page of the results of the tasks that this one has in `after`. `cursor` is from the last page."""

    task_id: TaskId
    run_id: Label | None = None
    cursor: TaskId | None = None


class RetryTask(TaskChange, tag="retry"):
    """Give a failed task a new set of attempts. Its `run_id` stays."""


class Pause(TaskChange, tag="pause"):
    """Let a schedule's times pass with no run. Runs that it has opened go on."""


class Resume(TaskChange, tag="resume"):
    """End a schedule's pause. It goes on with its next time from now."""


class Trigger(TaskChange, tag="trigger"):
    """Give a schedule one extra run, now."""


@final
class Start(Envelope, tag="start"):
    """Ask for the lease on an offered run. The first to ask gets it. `lease_token` is only for Python workers."""

    task_id: TaskId
    run_id: Label
    worker: Label = "a worker"
    lease_token: Label | None = None


@final
class Heartbeat(Envelope, tag="heartbeat"):
    """Extend a lease. The reply's `stop` says whether to stop."""

    task_id: TaskId
    run_id: Label
    lease_token: Label
    progress: Progress | None = None


@final
class Finish(Envelope, tag="finish"):
    """End an attempt. `released` does not count it, `permanent` rules out another, and `crashed` isolates the next."""

    task_id: TaskId
    run_id: Label
    lease_token: Label
    outcome: Outcome
    result: Raw = field(default_factory=NO_PAYLOAD.copy)
    error: str | None = None
    logs: str | None = None
    permanent: bool = False
    retry_after_ms: Milliseconds | None = None
    crashed: bool = False
    took_ms: Milliseconds | None = None


class PauseQueue(Envelope, tag="pause_queue"):
    """Let none of a queue's tasks start, whatever their tenant."""

    queue: Name


class ResumeQueue(Envelope, tag="resume_queue"):
    """End a queue's pause."""

    queue: Name


class Poll(Envelope, tag="poll"):
    """Under the manual clock: set this partition's time, and emit up to `max_tasks` due tasks."""

    current_time: Milliseconds
    max_tasks: Annotated[int, Meta(ge=0, le=PRIORITY_MAX, description="an integer from 0 to 2^53 - 1")]


TaskCommand = (
    Schedule | Reschedule | Cancel | Get | Results | RetryTask | Pause | Resume | Trigger | Start | Heartbeat | Finish
)
QueueCommand = PauseQueue | ResumeQueue
Command = TaskCommand | QueueCommand | Poll

TRIGGER_FIELDS: Final = ("execute_at", "delay_ms", "cron", "every_ms")
SCHEDULE_OPTIONS: Final = options_of(Schedule)

"""What a client can do, written once.

Each operation is a generator that yields whatever it must wait for: a future, or seconds to sleep. `Client`
blocks on those, and `AsyncClient` awaits them.
"""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Final, Unpack

from dueline._telemetry import tracing
from dueline.client.call import acknowledgement
from dueline.client.encoding import checked, duration_field, given, limit_s, time_field, traceparent_header
from dueline.client.link import Link, Steps
from dueline.client.options import ScheduleOptions, check_keywords, schedule_fields
from dueline.run import attempt_scope
from dueline_topics import Command, Reply, Target, Task
from dueline_topics.durations import Duration
from dueline_topics.messages import FINAL

_WAIT_PAUSE_MIN_S: Final = 0.02
_WAIT_PAUSE_MAX_S: Final = 1.0


def schedule(
    link: Link,
    task_id: str,
    priority: int | None = None,
    execute_at: datetime | int | None = None,
    payload: Any = None,
    *,
    handler: str | None = None,
    args: Mapping[str, Any] | None = None,
    target: Target | None = None,
    traceparent: str | None = None,
    wait: bool = True,
    transaction: object = None,
    **options: Unpack[ScheduleOptions],
) -> Steps[Reply]:
    """Emit a task at `execute_at`, after `delay` or now. False if its id is taken.

    A `handler`'s name, or a `Webhook`, `Script` or `Message` as `target`, has it carried out instead.
    A handler takes its arguments by name from `args`, or else its first from `payload`.
    With `cron` or `every`, it is a schedule, and runs again and again.

    With `wait=False`, here as elsewhere, the call returns once Kafka has the command. The reply is then true
    and has no `state`, and a refusal goes to the `rejected` topic. So it is with `transaction`, a SQLAlchemy
    session or connection or a Django connection: the command takes effect if and only if that commits.
    """
    check_keywords("schedule", options, ScheduleOptions.__optional_keys__)
    fields = schedule_fields(
        task_id=task_id,
        priority=priority,
        execute_at=execute_at,
        payload=payload,
        handler=handler,
        args=None if args is None else dict(args),
        target=target,
        **options,
    )
    return (yield from ask(link, fields, wait, transaction, traceparent))


def reschedule(
    link: Link,
    task_id: str,
    new_execute_at: datetime | int | None = None,
    *,
    delay: Duration | None = None,
    priority: int | None = None,
    tenant: str | None = None,
    wait: bool = True,
    transaction: object = None,
) -> Steps[Reply]:
    """Give a waiting task, or a schedule's next run, another time, and perhaps another priority."""
    fields = {
        "type": "reschedule",
        "task_id": task_id,
        "execute_at": time_field("new_execute_at", new_execute_at),
        "delay_ms": duration_field("delay", delay),
        "priority": priority,
        "tenant": tenant,
    }
    return (yield from ask(link, fields, wait, transaction))


def cancel(
    link: Link,
    task_id: str,
    *,
    interrupt: bool = False,
    run_id: str | None = None,
    tenant: str | None = None,
    wait: bool = True,
    transaction: object = None,
) -> Steps[Reply]:
    """Call off a waiting task or a schedule. A running task is refused, unless `interrupt` tells it to stop.

    With the `run_id` of a schedule's open run, it ends that run alone. With a task's, it spares a later task.
    """
    fields = {"type": "cancel", "task_id": task_id, "interrupt": interrupt, "run_id": run_id, "tenant": tenant}
    return (yield from ask(link, fields, wait, transaction))


def retry(
    link: Link, task_id: str, *, tenant: str | None = None, wait: bool = True, transaction: object = None
) -> Steps[Reply]:
    """Run a failed task again, now, with fresh attempts and the same `run_id`."""
    return (yield from ask(link, {"type": "retry", "task_id": task_id, "tenant": tenant}, wait, transaction))


def pause(
    link: Link, task_id: str, *, tenant: str | None = None, wait: bool = True, transaction: object = None
) -> Steps[Reply]:
    """Let a schedule's times pass with no run. Runs that it has opened go on."""
    return (yield from ask(link, {"type": "pause", "task_id": task_id, "tenant": tenant}, wait, transaction))


def resume(
    link: Link, task_id: str, *, tenant: str | None = None, wait: bool = True, transaction: object = None
) -> Steps[Reply]:
    """End a schedule's pause. It goes on with its next time from now."""
    return (yield from ask(link, {"type": "resume", "task_id": task_id, "tenant": tenant}, wait, transaction))


def trigger(
    link: Link, task_id: str, *, tenant: str | None = None, wait: bool = True, transaction: object = None
) -> Steps[Reply]:
    """Give a schedule one extra run, now. The reply has that run's `run_id`."""
    return (yield from ask(link, {"type": "trigger", "task_id": task_id, "tenant": tenant}, wait, transaction))


def pause_queue(link: Link, queue: str) -> Steps[Reply]:
    """Let none of the queue's tasks start, whatever their tenant. Running ones go on."""
    return (yield from ask(link, {"type": "pause_queue", "queue": queue}, wait=True))


def resume_queue(link: Link, queue: str) -> Steps[Reply]:
    """End the queue's pause."""
    return (yield from ask(link, {"type": "resume_queue", "queue": queue}, wait=True))


def get(link: Link, task_id: str, *, tenant: str | None = None) -> Steps[Task | None]:
    """The task, or None if the id is unknown or ended so long ago that it was forgotten."""
    reply = yield from ask(link, {"type": "get", "task_id": task_id, "tenant": tenant}, wait=True)
    return reply.task


def wait(link: Link, task_id: str, timeout: Duration | None = None, *, tenant: str | None = None) -> Steps[Task | None]:
    """The task once it has ended, or None if there is no such task. Raises `TimeoutError`."""
    timeout_s = limit_s("timeout", timeout)
    deadline_s = time.monotonic() + timeout_s
    pause_s = _WAIT_PAUSE_MIN_S
    tell_worker = scope.on_waiting if (scope := attempt_scope.get()) else lambda _: None
    try:
        while (task := (yield from get(link, task_id, tenant=tenant))) and task.state not in FINAL:
            if (left_s := deadline_s - time.monotonic()) <= 0:
                raise TimeoutError(f"task {task_id!r} is still {task.state} after {timeout_s:g} s")
            tell_worker(task)
            due_in_s = (task.execute_at or 0) / 1000 - time.time()
            yield min(max(pause_s, due_in_s), _WAIT_PAUSE_MAX_S, left_s)
            if due_in_s <= 0:
                pause_s = min(2 * pause_s, _WAIT_PAUSE_MAX_S)
    finally:
        tell_worker(None)
    return task


def send(
    link: Link, commands: Sequence[Command], *, wait: bool, traceparent: bytes | None = None
) -> Steps[list[Reply]]:
    """For commands that have been checked."""
    session = yield from link.open(ends_at_s := link.call_ends_at_s())
    with tracing.scheduling(commands, traceparent) as header:
        future = session.send(commands, wait=wait, traceparent=header, ends_at_s=ends_at_s)
        yield future
        return future.result()


def store(
    link: Link, commands: Sequence[Command], transaction: object, traceparent: bytes | None = None
) -> Steps[list[Reply]]:
    """For commands that have been checked."""
    with tracing.scheduling(commands, traceparent) as header:
        yield from link.store(transaction, commands, header)
    return list(map(acknowledgement, commands))


def ask(
    link: Link, fields: dict[str, Any], wait: bool, transaction: object = None, traceparent: str | None = None
) -> Steps[Reply]:
    """Checks one command, and sends or stores it."""
    command, header = checked(given(**fields), manual_clock=link.settings.manual_clock), traceparent_header(traceparent)
    if transaction is not None:
        return (yield from store(link, [command], transaction, header))[0]
    return (yield from send(link, [command], wait=wait, traceparent=header))[0]

"""What a client can do, written once.

Each operation is a generator that yields whatever it must wait for: a future, or seconds to sleep. `Client`
blocks on those, and `AsyncClient` awaits them.
"""

import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from datetime import datetime
from typing import Any, Final, Literal, TypeVar

from dueline.client.encoding import CommandLike, checked, duration_field, limit_s, time_field, traceparent_header
from dueline.client.session import Session
from dueline.durations import Duration
from dueline.errors import DeliveryError, InvalidCommand, NoAnswer, OutcomeUnknown
from dueline.settings import Settings
from dueline_topics import Command, Reply, Schedule, State, Task
from dueline_topics.limits import MIB

T = TypeVar("T")
Steps = Generator[Future[Any] | float, None, T]

# Lag on the command topic is lateness for every task, so bulk submission keeps little unanswered.
_CHUNK_COMMANDS_MAX: Final = 1_000
_CHUNK_BYTES_MAX: Final = 4 * MIB
_CHUNKS_UNANSWERED_MAX: Final = 5

_WAIT_PAUSE_MIN_S: Final = 0.02
_WAIT_PAUSE_MAX_S: Final = 1.0


class Link:
    """A client's settings and its sessions: one for each process, since none survives a fork."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.closings = 0
        # A forked child keeps its parent's entry, because destroying those Kafka clients would hang.
        self._sessions: dict[int, Session] = {}

    def open(self) -> Steps[Session]:
        pid = os.getpid()
        session = self._sessions.get(pid) or self._sessions.setdefault(pid, Session(self.settings))
        if session.is_over:
            session = self._sessions[pid] = session.successor
        connected = session.connect()
        yield connected
        connected.result()
        return session

    def close(self) -> None:
        self.closings += 1
        if session := self._sessions.pop(os.getpid(), None):
            session.close()


def schedule(
    link: Link,
    task_id: str,
    priority: int = 0,
    execute_at: datetime | int | None = None,
    payload: Any = None,
    *,
    delay: Duration | None = None,
    queue: str | None = None,
    tenant: str | None = None,
    start_within: Duration | None = None,
    on_conflict: Literal["reject", "replace"] = "reject",
    idempotency_key: str | None = None,
    traceparent: str | None = None,
    wait: bool = True,
) -> Steps[Reply]:
    """Emit a task at `execute_at`, after `delay`, or with neither, now. False if its id is pending.

    With `wait=False`, here as elsewhere, the call returns once Kafka has the command. The reply is then true
    and has no `state`, and a refusal goes to the `rejected` topic.
    """
    fields = {
        "type": "schedule",
        "task_id": task_id,
        "priority": priority,
        "execute_at": time_field("execute_at", execute_at),
        "delay_ms": duration_field("delay", delay),
        "payload": payload,
        "queue": queue,
        "tenant": tenant,
        "start_within_ms": duration_field("start_within", start_within),
        "on_conflict": on_conflict,
        "idempotency_key": idempotency_key,
    }
    return (yield from _ask(link, fields, wait, traceparent_header(traceparent)))


def reschedule(
    link: Link,
    task_id: str,
    new_execute_at: datetime | int | None = None,
    *,
    delay: Duration | None = None,
    priority: int | None = None,
    tenant: str | None = None,
    wait: bool = True,
) -> Steps[Reply]:
    """Move a pending task. It keeps its priority unless one is given."""
    fields = {
        "type": "reschedule",
        "task_id": task_id,
        "execute_at": time_field("new_execute_at", new_execute_at),
        "delay_ms": duration_field("delay", delay),
        "priority": priority,
        "tenant": tenant,
    }
    return (yield from _ask(link, fields, wait))


def cancel(link: Link, task_id: str, *, tenant: str | None = None, wait: bool = True) -> Steps[Reply]:
    """End a pending task. Once the scheduler has answered true, the task will never be emitted."""
    return (yield from _ask(link, {"type": "cancel", "task_id": task_id, "tenant": tenant}, wait))


def get(link: Link, task_id: str, *, tenant: str | None = None) -> Steps[Task | None]:
    """The task, or None if the id is unknown or ended so long ago that it was forgotten."""
    reply = yield from _ask(link, {"type": "get", "task_id": task_id, "tenant": tenant}, wait=True)
    return reply.task


def wait(link: Link, task_id: str, timeout: Duration | None = None, *, tenant: str | None = None) -> Steps[Task | None]:
    """The task once it has ended, or None if there is no such task. Raises `TimeoutError`."""
    timeout_s = limit_s("timeout", timeout)
    deadline_s = time.monotonic() + timeout_s
    pause_s = _WAIT_PAUSE_MIN_S
    while (task := (yield from get(link, task_id, tenant=tenant))) and task.state == State.PENDING:
        if (left_s := deadline_s - time.monotonic()) <= 0:
            raise TimeoutError(f"task {task_id!r} is still {task.state} after {timeout_s:g} s")
        due_in_s = task.execute_at / 1000 - time.time()
        yield min(max(pause_s, due_in_s), _WAIT_PAUSE_MAX_S, left_s)
        if due_in_s <= 0:
            pause_s = min(2 * pause_s, _WAIT_PAUSE_MAX_S)
    return task


def submit(link: Link, commands: Iterable[CommandLike]) -> Steps[list[Reply]]:
    """Send any number of commands, pipelined, and return a reply for each, in order.

    A command is a dict of its fields on the wire. All are checked before any is sent. The error that ends a
    call holds for the commands without a reply, and its `replies` shows which those are.
    """
    valid = []
    for index, command in enumerate(commands):
        try:
            valid.append(checked(command, manual_clock=link.settings.manual_clock))
        except InvalidCommand as error:
            raise InvalidCommand(f"{_label(index, command)}: {error}", error.code) from None
    if not valid:
        return []
    session = yield from link.open()
    replies: list[Reply | None] = []
    errors: list[DeliveryError] = []
    unsent = deque(_chunks(valid))
    sent: deque[tuple[Future[list[Reply]], bool]] = deque()
    while True:
        # With no agent there is nothing to pace by, so store the rest without asking for replies.
        while unsent and len(sent) < _CHUNKS_UNANSWERED_MAX and all(isinstance(e, NoAnswer) for e in errors):
            sent.append((session.send(unsent.popleft(), wait=not errors), not errors))
        if not sent:
            break
        future, asked = sent.popleft()
        yield future
        try:
            replies += [reply if asked else None for reply in future.result()]
        except DeliveryError as error:
            replies += error.replies
            errors.append(error)
    if errors:
        raise _overall(errors, replies + [None] * (len(valid) - len(replies)))
    return [reply for reply in replies if reply is not None]


def _ask(link: Link, fields: dict[str, Any], wait: bool, traceparent: bytes | None = None) -> Steps[Reply]:
    given = {name: value for name, value in fields.items() if value is not None}
    command = checked(given, manual_clock=link.settings.manual_clock)
    session = yield from link.open()
    future = session.send([command], wait=wait, traceparent=traceparent)
    yield future
    return future.result()[0]


def _label(index: int, command: CommandLike) -> str:
    task_id = command.get("task_id") if isinstance(command, Mapping) else getattr(command, "task_id", None)
    return f"task {task_id[:80]!r}" if isinstance(task_id, str) else f"the command at index {index}"


def _chunks(commands: list[Command]) -> Iterator[list[Command]]:
    chunk: list[Command] = []
    size = 0
    for command in commands:
        chunk.append(command)
        size += len(command.payload) if isinstance(command, Schedule) else 0
        if len(chunk) == _CHUNK_COMMANDS_MAX or size >= _CHUNK_BYTES_MAX:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _overall(errors: list[DeliveryError], replies: list[Reply | None]) -> DeliveryError:
    """The one error that is true of every command without a reply."""
    worst = next((error for error in errors if not isinstance(error, NoAnswer)), errors[0])
    kind = type(worst) if all(type(error) is type(worst) for error in errors) else OutcomeUnknown
    share = f" ({replies.count(None):,} of {len(replies):,} commands have no reply)" if len(replies) > 1 else ""
    overall = kind(f"{worst}{share}")
    overall.replies = replies
    return overall

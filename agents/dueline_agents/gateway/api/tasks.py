"""The routes that go to the scheduler."""

from collections.abc import Awaitable, Callable
from typing import Any, Final
from urllib.parse import quote

from msgspec import Raw, json

from dueline_agents.gateway.api import bodies
from dueline_agents.gateway.api.commands import BATCH_MAX, Accepted, Fields, command_of, read_json
from dueline_agents.gateway.http import (
    BATCH_BYTES_MAX,
    LARGE_CONCURRENCY,
    CancelQuery,
    ChangeQuery,
    Problem,
    Result,
    Route,
    RouteRequest,
    TenantQuery,
    views,
)
from dueline_topics import Code, Get, Refusal, Schedule, Trigger
from dueline_topics.messages import TRACEPARENT, is_traceparent
from dueline_topics.validation import cycle_in

_PREFER: Final = {"Prefer": "With `respond-async`, the answer is 202 as soon as Kafka has the command."}
_CREATING: Final = _PREFER | {
    "Idempotency-Key": "Up to 200 characters of UTF-8. For 24 hours, a repeat gets the same task and changes nothing.",
    TRACEPARENT: "A W3C trace context, which comes back on the execution.",
}


async def create_task(request: RouteRequest[TenantQuery]) -> Result:
    """Schedule a task. Without a `task_id`, it is given one."""
    return await _apply(request, _command(request, "schedule", idempotency_key=_idempotency_key(request)))


async def get_task(request: RouteRequest[TenantQuery]) -> Result:
    """Read a task. It reflects every write that has been answered. A forgotten one comes from history."""
    command = _command(request, "get", task_id=request.path_param)
    [reply] = await request.backend.answers([command])
    task = reply.task or await request.backend.history(lambda history: history.task(command.tenant, command.task_id))
    if task is None:
        raise Problem(Code.NOT_FOUND, f"there is no task {command.task_id!r}")
    return Result(200, views.task(task))


async def cancel_task(request: RouteRequest[CancelQuery]) -> Result:
    """Call off a waiting task or a schedule. A running task is refused, unless `interrupt` tells it to stop.

    With the `run_id` of a schedule's open run, it acts on that run alone.
    """
    interrupt = request.query.interrupt or None
    return await _apply(
        request,
        _command(request, "cancel", task_id=request.path_param, run_id=request.query.run_id, interrupt=interrupt),
    )


async def send_batch(request: RouteRequest[TenantQuery]) -> Result:
    """Send commands, and get a reply for each, in order. One that is wrong or refused does not stop the others."""
    try:
        items = _items_of(request.body)
    except Problem:
        await request.charge(1)
        raise
    await request.charge(max(1, len(items)))
    commands = [_batched(request, item, place) for place, item in enumerate(items)]
    valid = [each for each in commands if not isinstance(each, views.Answer)]
    if cause := cycle_in(valid):
        raise Problem(Code.INVALID, cause)
    answers = [views.Answer(each.command_id, None, task_id=each.task_id) for each in valid]
    replies = (
        await request.backend.send(valid, wait=_will_wait(request), traceparent=_traceparent(request)) if valid else []
    )
    answered = (
        each if reply is None else views.answer(reply, each.task_id)
        for each, reply in zip(answers, replies, strict=True)
    )
    body = [each if isinstance(each, views.Answer) else next(answered) for each in commands]
    return Result(202 if any(reply is None for reply in replies) else 200, body)


def _items_of(body: bytes) -> list[Raw]:
    items = read_json(body, list[Raw], "the body must be a JSON array of commands")
    if (count := len(items)) > BATCH_MAX:
        del items  # There may be millions, and the traceback would keep them.
        raise Problem(Code.TOO_LARGE, f"the batch has {count:,} commands; the limit is {BATCH_MAX:,}")
    return items


def _changing(kind: str, summary: str) -> Callable[[RouteRequest[ChangeQuery]], Awaitable[Result]]:
    async def handle(request: RouteRequest[ChangeQuery]) -> Result:
        return await _apply(request, _command(request, kind, task_id=request.path_param, run_id=request.query.run_id))

    handle.__name__, handle.__doc__ = f"{kind}_task", summary
    return handle


def _idempotency_key(request: RouteRequest[Any]) -> str | None:
    """The server reads headers as Latin-1. Read so, a key would differ from the same one in a body or a command."""
    header = request.headers.get("idempotency-key")
    try:
        return header and header.encode("latin-1").decode()
    except UnicodeDecodeError:
        raise Problem(Code.INVALID, "the header Idempotency-Key must be UTF-8") from None


def _command(request: RouteRequest[Any], kind: str, **known: str | bool | None) -> Accepted:
    """Only a create must have a body."""
    body = request.body if request.body or kind == "schedule" else b"{}"
    fields = read_json(body, Fields, "the body must be a JSON object")
    return command_of(
        request.caller, fields, request.backend.settings.manual_clock, type=kind, tenant=request.query.tenant, **known
    )


def _batched(request: RouteRequest[TenantQuery], item: Raw, place: int) -> Accepted | views.Answer:
    """The batch's idempotency key gives one to each `schedule` that has none."""
    fields: Fields = {}
    try:
        fields = read_json(item, Fields, "a command must be a JSON object")
        key = _idempotency_key(request)
        if key is not None and _echoed(fields, "type") == "schedule" and _echoed(fields, "idempotency_key") is None:
            fields["idempotency_key"] = Raw(json.encode(f"{key}/{place}"))
        return command_of(request.caller, fields, request.backend.settings.manual_clock, tenant=request.query.tenant)
    except Problem as problem:
        refusal = Refusal(problem.details.code, problem.details.detail)
        return views.Answer(_echoed(fields, "command_id"), False, refusal, _echoed(fields, "task_id"))


def _echoed(fields: Fields, name: str) -> str | None:
    try:
        return read_json(fields.get(name, b""), str, name)[:200]
    except Problem:
        return None


async def _apply(request: RouteRequest[Any], command: Accepted) -> Result:
    """A `get` goes right behind the command, so the answer can show the whole task."""
    wait, task_id = _will_wait(request), command.task_id
    commands = (
        [command, Get(task_id, tenant=command.tenant)] if wait and not isinstance(command, Trigger) else [command]
    )
    reply, *rest = await request.backend.send(commands, wait=wait, traceparent=_traceparent(request))
    headers = {views.REPLAYED: "true"} if reply is not None and reply.repeated else {}
    if reply is not None and reply.error is not None:
        raise Problem.of(reply.error, headers)
    if is_new := isinstance(command, Schedule):
        of_another = f"?tenant={command.tenant}" * (command.tenant != request.caller.key.tenant)
        headers["Location"] = f"{request.backend.settings.root_path}/v1/tasks/{quote(task_id, safe='')}{of_another}"
    if reply is not None and isinstance(command, Trigger):
        return Result(200, views.answer(reply, task_id))
    if reply is not None and rest[0] is not None and rest[0].task is not None:
        return Result(201 if is_new else 200, views.task(rest[0].task), headers)
    return Result(202, views.Accepted(task_id), headers)


def _will_wait(request: RouteRequest[Any]) -> bool:
    return "respond-async" not in request.headers.get("prefer", "").lower()


def _traceparent(request: RouteRequest[Any]) -> bytes | None:
    header = request.headers.get(TRACEPARENT, "").encode()
    return header if header and is_traceparent(header) else None


def _change(method: str, suffix: str, handle: Any, shown: Any = views.TaskView, **more: Any) -> Route:
    more.setdefault("query", ChangeQuery)
    responses = {200: shown, 202: views.Accepted}
    return Route(
        method, "/v1/tasks/{task_id}" + suffix, handle, "write", responses, (404, 409), headers=_PREFER, **more
    )


ROUTES: Final = (
    Route(
        "POST",
        "/v1/tasks",
        create_task,
        "write",
        {201: views.TaskView, 202: views.Accepted},
        (409,),
        TenantQuery,
        bodies.NEW_TASK,
        _CREATING,
    ),
    Route(
        "POST",
        "/v1/batch",
        send_batch,
        None,
        dict.fromkeys((200, 202), list[views.Answer]),
        (),
        TenantQuery,
        bodies.BATCH,
        _CREATING,
        BATCH_BYTES_MAX,
        is_metered=False,
        concurrency=LARGE_CONCURRENCY,
    ),
    Route("GET", "/v1/tasks/{task_id}", get_task, "read", {200: views.TaskView}, (404,), TenantQuery),
    _change(
        "PATCH",
        "",
        _changing("reschedule", "Give a waiting task, or a schedule's next run, another time."),
        body=bodies.NEW_TIME,
    ),
    _change("DELETE", "", cancel_task, query=CancelQuery),
    _change("POST", "/pause", _changing("pause", "Let a schedule's times pass with no run.")),
    _change("POST", "/resume", _changing("resume", "End a schedule's pause.")),
    _change("POST", "/trigger", _changing("trigger", "Give a schedule one extra run, now."), views.Answer),
    _change("POST", "/retry", _changing("retry", "Run a failed task again, with fresh attempts.")),
)

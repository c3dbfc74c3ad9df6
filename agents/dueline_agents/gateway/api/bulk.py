"""Cancels or retries all the tasks that match a filter, a page at a time. The gateway keeps nothing between calls."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, Final, Literal

from dueline import Task
from dueline_agents.gateway.http import (
    LARGE_CONCURRENCY,
    BulkQuery,
    Problem,
    Result,
    Route,
    RouteRequest,
    cursor_of,
    queries,
    read_age,
    views,
)
from dueline_agents.history import Page, Position, TaskFilter
from dueline_topics import Cancel, Code, Command, Get, RetryTask, State, Trigger
from dueline_topics.calendar import format_time
from dueline_topics.messages import WAITING

BulkVerb = Literal["cancel", "retry"]

BULK_STATES: Final = {"cancel": (*WAITING, State.PAUSED), "retry": (State.FAILED,)}
_PAGE: Final = 1_000
_WORK_S: Final = 2.0


async def cancel_all(request: RouteRequest[BulkQuery]) -> Result:
    """Cancel the waiting tasks that match, or with `dry_run` count them. Call it again with each `next_cursor`."""
    return Result(200, await bulk_step(request, "cancel", request.query))


async def retry_all(request: RouteRequest[BulkQuery]) -> Result:
    """Retry the failed tasks that match, or with `dry_run` count them. Call it again with each `next_cursor`."""
    return Result(200, await bulk_step(request, "retry", request.query))


async def bulk_step(request: RouteRequest[Any], verb: BulkVerb, query: BulkQuery) -> views.Bulk:
    """It works for about two seconds. If it fails, the same call can be made again."""
    request.caller.require("read")
    if request.body.strip() not in (b"", b"{}"):
        raise Problem(Code.INVALID, "this route takes no body; give the filters and `dry_run` in the query")
    # It is asked first, so that its failure comes before any change. Later calls would find it behind with those.
    concern = None if query.cursor else (await read_age(request.backend)).concern
    as_of_ms = queries.time_of("as_of", query.as_of) or time.time_ns() // 1_000_000
    wanted, after = _wanted(request, verb, query, as_of_ms), query.position(queries.TASKS_CURSOR)
    rate = request.caller.key.rate_per_second
    size = _PAGE if query.dry_run or rate is None else max(1, min(_PAGE, rate // 2))
    matched = changed = 0
    deadline_s = time.monotonic() + _WORK_S
    while True:
        page = await _page(request, wanted, after, size)
        # A task that was made, or failed, after the count is not one that anybody agreed to.
        tasks = [each for each in page.items if _decided_at_ms(verb, each) <= as_of_ms]
        if tasks and not query.dry_run:
            await _await_rate(request, len(tasks))
            changed += await _act(request, verb, tasks, query, as_of_ms)
        matched, after = matched + len(tasks), page.next_position
        if after is None or time.monotonic() > deadline_s:
            cursor, warning = cursor_of(after) if after else None, str(concern) if concern else None
            return views.Bulk(wanted[0].tenant, matched, changed, format_time(as_of_ms), cursor, warning)


def _wanted(request: RouteRequest[Any], verb: BulkVerb, query: BulkQuery, as_of_ms: int) -> list[TaskFilter]:
    if wrong := [each for each in query.state if each not in BULK_STATES[verb]]:
        raise Problem(
            Code.INVALID, f"`state`: {verb} is for tasks that are {' or '.join(BULK_STATES[verb])}, not {wrong[0]}"
        )
    # An admin's list covers all tenants unless it names one. A change must not, unless it says so.
    if query.all_tenants:
        request.caller.require("admin")
    tenant = query.tenant if query.all_tenants else request.caller.tenant(query.tenant)
    return query.in_states(query.state or BULK_STATES[verb], tenant, as_of_ms)


async def _page(
    request: RouteRequest[Any], wanted: Sequence[TaskFilter], after: Position | None, size: int
) -> Page[Task]:
    return await request.backend.history(lambda history: history.search(wanted, after, size))


def _decided_at_ms(verb: BulkVerb, task: Task) -> int:
    return task.updated_at if verb == "retry" and task.overlap is None else task.created_at


async def _await_rate(request: RouteRequest[Any], count: int) -> None:
    for _ in range(25):
        try:
            return await request.charge(count)
        except Problem:
            await asyncio.sleep(0.2)
    return await request.charge(count)


async def _act(request: RouteRequest[Any], verb: BulkVerb, listed: list[Task], query: BulkQuery, as_of_ms: int) -> int:
    """History trails, so only the scheduler can say whether each is still the task that was listed, and still fits."""
    shown = await request.backend.answers([Get(each.task_id, tenant=each.tenant) for each in listed])
    same = [
        reply.task for each, reply in zip(listed, shown, strict=True) if reply.task and reply.task.run_id == each.run_id
    ]
    commands = [command for task in same if (command := _command(verb, task, query, as_of_ms))]
    return sum(map(bool, await request.backend.answers(commands))) if commands else 0


def _command(verb: BulkVerb, task: Task, query: BulkQuery, as_of_ms: int) -> Command | None:
    name: dict[str, Any] = {"task_id": task.task_id, "run_id": task.run_id, "tenant": task.tenant}
    if verb == "cancel":
        return Cancel(**name) if task.state in (query.state or BULK_STATES[verb]) else None
    if task.overlap is None:
        return RetryTask(**name) if task.state == State.FAILED and task.updated_at <= as_of_ms else None
    has_failed = task.last_outcome == State.FAILED and (task.last_run_at or 0) <= as_of_ms
    return Trigger(**name) if has_failed and not task.open_runs else None


ROUTES: Final = tuple(
    Route(
        "POST", f"/v1/bulk/{verb}", handle, "write", {200: views.Bulk}, query=BulkQuery, concurrency=LARGE_CONCURRENCY
    )
    for verb, handle in (("cancel", cancel_all), ("retry", retry_all))
)

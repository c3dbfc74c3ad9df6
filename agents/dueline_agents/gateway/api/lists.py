"""The routes that read history, which trails the scheduler a little."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeVar

from msgspec import ValidationError, convert, json

from dueline_agents.gateway.http import (
    LARGE_CONCURRENCY,
    NoQuery,
    PageQuery,
    Problem,
    RejectedQuery,
    Result,
    Route,
    RouteRequest,
    TasksQuery,
    listing,
    queries,
    read_age,
    views,
)
from dueline_agents.history import Page, Position
from dueline_topics import Code
from dueline_topics.limits import MIB
from dueline_topics.messages import TaskId, rule_of

T = TypeVar("T")

_FULL_PAGE_BYTES: Final = 8 * MIB
_LARGE_ROWS_AT_ONCE: Final = 100


async def list_tasks(request: RouteRequest[TasksQuery]) -> Result:
    """List tasks by id, without payloads and results. An id that was used again has an item for each use."""
    query, after = request.query, request.query.position(queries.TASKS_CURSOR)
    wanted = query.wanted(request.caller.tenants(query.tenant))
    found = await request.backend.history(lambda history: history.search(wanted, after, query.limit))
    return Result(200, listing(found, views.summary))


async def list_executions(request: RouteRequest[PageQuery]) -> Result:
    """List a task's attempts, the newest first."""
    name, where = _task_of(request), (request.query.position(queries.ATTEMPTS_CURSOR), request.query.limit)
    found = await request.backend.history(lambda history: _until_full(partial(history.attempts, *name), *where))
    return Result(200, listing(found, views.attempt))


async def list_runs(request: RouteRequest[PageQuery]) -> Result:
    """List a schedule's runs, the newest first."""
    arguments = (*_task_of(request), request.query.position(queries.RUNS_CURSOR), request.query.limit)
    return Result(200, await request.backend.history(lambda history: listing(history.runs(*arguments), views.run)))


async def list_rejected(request: RouteRequest[RejectedQuery]) -> Result:
    """List the commands that the scheduler refused, the newest first."""
    query = request.query
    name = (request.caller.tenants(query.tenant), query.task_id)
    where = (query.position(queries.REJECTED_CURSOR), query.limit)
    found = await request.backend.history(lambda history: _until_full(partial(history.rejections, *name), *where))
    return Result(200, listing(found, views.rejected))


async def get_history_age(request: RouteRequest[NoQuery]) -> Result:
    """Tell whether history, and so every list, is up to date."""
    age = await read_age(request.backend)
    return Result(200, views.HistoryAge(age.behind_ms, str(age.concern) if age.concern else None))


def _until_full(read: Callable[[Position | None, int], Page[T]], before: Position | None, limit: int) -> Page[T]:
    """One page of rows that may have over 100 KiB each. It ends early once it has `_FULL_PAGE_BYTES`."""
    found, size_bytes = Page[T]([], before), 0
    while len(found.items) < limit and size_bytes < _FULL_PAGE_BYTES:
        more = read(found.next_position, min(limit - len(found.items), _LARGE_ROWS_AT_ONCE))
        found = Page(found.items + more.items, more.next_position)
        size_bytes += len(json.encode(more.items))
        if more.next_position is None or not more.items:
            break
    return found


def _task_of(request: RouteRequest[PageQuery]) -> tuple[str, str]:
    try:
        return request.caller.tenant(request.query.tenant), convert(request.path_param, TaskId)
    except ValidationError:
        raise Problem(Code.INVALID, f"`task_id` must be {rule_of(TaskId)}") from None


def _list(path: str, handle: Any, item: Any, query: Any) -> Route:
    return Route("GET", path, handle, "read", {200: views.Listing[item]}, query=query, concurrency=LARGE_CONCURRENCY)


ROUTES: Final = (
    _list("/v1/tasks", list_tasks, views.TaskView, TasksQuery),
    _list("/v1/tasks/{task_id}/executions", list_executions, views.Attempt, PageQuery),
    _list("/v1/tasks/{task_id}/runs", list_runs, views.Run, PageQuery),
    _list("/v1/rejected", list_rejected, views.Rejected, RejectedQuery),
    Route("GET", "/v1/history", get_history_age, "read", {200: views.HistoryAge}, concurrency=LARGE_CONCURRENCY),
)

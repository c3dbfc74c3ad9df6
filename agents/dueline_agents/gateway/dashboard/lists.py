"""The pages that list what history holds."""

import time
from typing import Annotated, Final

from msgspec import Meta
from msgspec.structs import replace

from dueline import Task
from dueline_agents.gateway.dashboard.pages import View, or_problem, page
from dueline_agents.gateway.dashboard.staleness import Staleness
from dueline_agents.gateway.http import (
    PageQuery,
    Problem,
    RejectedQuery,
    Result,
    Route,
    RouteRequest,
    TasksQuery,
    queries,
)
from dueline_agents.history import History, Page, Position, RejectionRow, TaskFilter
from dueline_topics import Get
from dueline_topics.messages import Label

_ROWS_MAX: Final = 50
_SEARCH_S: Final = 0.12


class _RefusedQuery(RejectedQuery):
    """The query string of the page of refused commands."""

    prefix: Label | None = None


class _FailuresQuery(PageQuery):
    """The query string of the page of failures. With `work`, such as `handler charge`, it shows only those groups."""

    work: Annotated[str, Meta(pattern=r"^[^\0]*$")] | None = None


async def tasks_page(request: RouteRequest[TasksQuery]) -> Result:
    return Result(200, View("tasks", found=await _search(request, replace(request.query, by_runs=True))))


async def schedules_page(request: RouteRequest[TasksQuery]) -> Result:
    """Only the scheduler knows a schedule's next time and last outcome."""
    found = await _search(request, replace(request.query, kind="schedule"))
    gets = [Get(each.task_id, tenant=each.tenant) for each in found.items]
    replies = await or_problem(request.backend.send(gets)) if gets else []
    answered = [] if isinstance(replies, Problem) else [each for each in replies if each is not None]
    live = {each.task.run_id: each.task for each in answered if each.task}
    found.items = [live.get(each.run_id, each) for each in found.items]
    return Result(200, View("schedules", found=found, is_live=len(answered) == len(gets)))


async def failures_page(request: RouteRequest[_FailuresQuery]) -> Result:
    query = request.query
    tenant, before = request.caller.tenants(query.tenant), query.position(queries.FAILURES_CURSOR)
    groups, found = await request.backend.history(
        lambda history: (
            history.failure_groups(tenant, _ROWS_MAX, query.work),
            Page([], None) if query.work else history.failures(tenant, before, _rows(query)),
        )
    )
    return Result(200, View("failures", groups=groups, found=found))


async def refused_page(request: RouteRequest[_RefusedQuery]) -> Result:
    query, tenant = request.query, request.caller.tenants(request.query.tenant)
    before = query.position(queries.REJECTED_CURSOR)

    def read(history: History) -> Page[RejectionRow]:
        if query.prefix:
            return history.rejections_by_prefix(tenant, query.prefix, _rows(query))
        return history.rejections(tenant, query.task_id, before, _rows(query))

    return Result(200, View("refused", found=await request.backend.history(read)))


async def _search(request: RouteRequest[TasksQuery], query: TasksQuery) -> Page[Task]:
    wanted, after = query.wanted(request.caller.tenants(query.tenant)), query.position(queries.TASKS_CURSOR)
    return await request.backend.history(lambda history: _fill(history, wanted, after, _rows(query)))


def _fill(history: History, wanted: list[TaskFilter], after: Position | None, count: int) -> Page[Task]:
    """With several filters, history's pages can be short. This joins as many as it can in the time."""
    deadline_s = time.monotonic() + _SEARCH_S
    found = history.search(wanted, after, count)
    while found.next_position is not None and len(found.items) < count and time.monotonic() < deadline_s:
        more = history.search(wanted, found.next_position, count - len(found.items))
        found = Page(found.items + more.items, more.next_position)
    return found


def _rows(query: PageQuery | TasksQuery) -> int:
    return min(query.limit, _ROWS_MAX)


def routes(staleness: Staleness) -> list[Route]:
    return [
        page("/tasks", staleness.warning_on(tasks_page), TasksQuery),
        page("/schedules", staleness.warning_on(schedules_page), TasksQuery),
        page("/failures", staleness.warning_on(failures_page), _FailuresQuery),
        page("/refused", staleness.warning_on(refused_page), _RefusedQuery),
    ]

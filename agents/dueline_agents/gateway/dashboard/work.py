"""The pages of handlers and of workers."""

from functools import partial

from dueline_agents.gateway.api import read_handlers
from dueline_agents.gateway.dashboard.cache import CACHE_TTL_S, RefreshingCache
from dueline_agents.gateway.dashboard.charts import sparkline
from dueline_agents.gateway.dashboard.pages import View, page
from dueline_agents.gateway.dashboard.staleness import Staleness
from dueline_agents.gateway.http import UNAVAILABLE, Backend, Problem, Result, Route, RouteRequest, TenantQuery
from dueline_topics.messages import WorkerReport


async def _read_workers(backend: Backend, _: None) -> list[WorkerReport]:
    if (workers := await backend.workers()) is None:
        raise Problem(UNAVAILABLE, "no scheduler agent answers, so the workers are not known")
    return workers


def routes(backend: Backend, staleness: Staleness) -> list[Route]:
    handlers = RefreshingCache(partial(read_handlers, backend), CACHE_TTL_S)
    workers = RefreshingCache(partial(_read_workers, backend), CACHE_TTL_S / 2)

    async def handlers_page(request: RouteRequest[TenantQuery]) -> Result:
        found = await handlers.get(request.caller.tenants(request.query.tenant))
        return Result(200, View("handlers", found=found, sparkline=sparkline))

    async def workers_page(_: RouteRequest[TenantQuery]) -> Result:
        return Result(200, View("workers", found=await workers.get(None)))

    return [
        page("/handlers", staleness.warning_on(handlers_page), TenantQuery),
        page("/workers", workers_page, TenantQuery, "admin"),
    ]

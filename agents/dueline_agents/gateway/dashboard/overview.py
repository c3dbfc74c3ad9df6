"""The first page. Each of its parts is read, kept and may fail on its own."""

import asyncio
import time
from typing import Final, Literal

from dueline_agents.admin import Overview, concerns, live_agents, read_partitions
from dueline_agents.gateway.api import pause_queue, resume_queue
from dueline_agents.gateway.dashboard import verdict
from dueline_agents.gateway.dashboard.cache import CACHE_TTL_S, RefreshingCache
from dueline_agents.gateway.dashboard.charts import STEPS, Span, Trends
from dueline_agents.gateway.dashboard.pages import View, action, link, now_ms, page, see_other
from dueline_agents.gateway.dashboard.staleness import Staleness
from dueline_agents.gateway.dashboard.upcoming import Upcoming, read_upcoming
from dueline_agents.gateway.http import Age, Backend, NoQuery, Result, Route, RouteRequest, TenantQuery, read_query
from dueline_agents.history import FailureGroup

_GROUPS: Final = 5
_SHOW_PAUSE_S: Final = 3.0


class OverviewQuery(TenantQuery):
    """The overview's query string."""

    span: Span = "1h"
    done: Literal["pause", "resume", "queued"] | None = None


class _QueueChange(NoQuery):
    """The form that pauses or resumes a queue."""

    verb: Literal["pause", "resume"]


class OverviewPage:
    """The dashboard's front page, and the caches of what it shows."""

    def __init__(self, backend: Backend, staleness: Staleness) -> None:
        self._backend = backend
        self._staleness = staleness
        self._overview = RefreshingCache[None, Overview](lambda _: backend.overview(), CACHE_TTL_S)
        self._placement = RefreshingCache(self._read_placement, CACHE_TTL_S)
        self._own_queues = RefreshingCache(self._read_own_queues, CACHE_TTL_S)
        self._trends = RefreshingCache(self._read_trends, CACHE_TTL_S)
        self._groups = RefreshingCache(self._read_groups, CACHE_TTL_S)
        self._upcoming = RefreshingCache(self._read_upcoming, 4 * CACHE_TTL_S)

    def routes(self) -> list[Route]:
        change = action("/queues/{queue}", self.change_queue, OverviewQuery, "admin")
        return [page("/", self.overview_page, OverviewQuery), change]

    async def overview_page(self, request: RouteRequest[OverviewQuery]) -> Result:
        tenant, is_admin = request.caller.tenants(request.query.tenant), request.caller.is_admin
        (overview, placement, own_queues, age), (recent, trends, groups, upcoming) = await asyncio.gather(
            asyncio.gather(
                self._overview.get(None),
                self._placement.get(is_admin),
                self._own_queues.get(None if is_admin else tenant),
                self._staleness.get(),
            ),
            asyncio.gather(
                self._trends.get((tenant, "1h")),
                self._trends.get((tenant, request.query.span)),
                self._groups.get(tenant),
                self._upcoming.get(tenant),
            ),
        )
        found = [
            *verdict.of_scheduler(overview, None if is_admin else own_queues if isinstance(own_queues, set) else ()),
            *concerns.of_agents(placement.agents if isinstance(placement, verdict.Placement) else ()),
            *verdict.of_history(recent, is_admin=is_admin),
            *([age.concern] if isinstance(age, Age) and age.concern else []),
        ]
        view = View(
            "overview",
            concerns=sorted(dict.fromkeys(found), key=lambda each: ("bad", "warn", "note").index(each.level)),
            is_judged=None not in (overview, own_queues, age, recent),
            overview=overview if is_admin else None,
            placement=placement,
            age=age,
            trends=trends,
            groups=groups,
            upcoming=upcoming,
            spans=STEPS,
        )
        return Result(200, view)

    async def change_queue(self, request: RouteRequest[OverviewQuery]) -> Result:
        """It answers once the overview would show the change, or else says that the command is waiting."""
        verb = read_query(request.body, _QueueChange, "form").verb
        is_answered = (await (pause_queue if verb == "pause" else resume_queue)(request)).status == 200
        deadline_s, is_shown = time.monotonic() + _SHOW_PAUSE_S, False
        while is_answered and not is_shown and time.monotonic() < deadline_s:
            await asyncio.sleep(0.02)
            if isinstance(overview := await self._overview.get(None, refresh=True), Overview):
                is_paused = any(each.is_paused for each in overview.queues() if each.queue == request.path_param)
                is_shown = is_paused == (verb == "pause")
        done = verb if is_answered else "queued"
        return see_other(link("/", span=request.query.span, tenant=request.query.tenant, done=done) + "#queues")

    async def _read_placement(self, is_admin: bool) -> verdict.Placement:
        if not is_admin:
            return verdict.Placement([], [])
        settings, count = self._backend.settings, await self._backend.partition_count()
        agents = await self._backend.kafka(lambda: live_agents(settings))
        return verdict.Placement(agents, await self._backend.kafka(lambda: read_partitions(settings, count, agents)))

    async def _read_own_queues(self, tenant: str | None) -> set[str]:
        """Those in which the tenant has due tasks."""
        if tenant is None:
            return set()
        backlog, _ = await self._backend.history(lambda history: history.backlog(tenant, now_ms()))
        return {each.queue for each in backlog}

    async def _read_trends(self, key: tuple[str | None, Span]) -> Trends:
        tenant, (steps, step_ms) = key[0], STEPS[key[1]]
        first_ms = (now_ms() // step_ms - steps + 1) * step_ms
        counts = await self._backend.history(lambda history: history.activity(tenant, first_ms, step_ms))
        return Trends(first_ms, step_ms, steps, counts)

    async def _read_groups(self, tenant: str | None) -> list[FailureGroup]:
        return await self._backend.history(lambda history: history.failure_groups(tenant, _GROUPS))

    async def _read_upcoming(self, tenant: str | None) -> Upcoming:
        return await self._backend.history(lambda history: read_upcoming(history, tenant, now_ms()))

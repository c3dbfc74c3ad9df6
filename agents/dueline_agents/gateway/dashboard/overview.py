"""The first page. Each of its parts is read, kept and may fail on its own."""

import asyncio
from collections.abc import Iterator
from typing import Final, NamedTuple

from dueline._telemetry.terminal import counted
from dueline_agents.admin import Overview, PartitionStatus, live_agents, read_partitions, warnings_of
from dueline_agents.gateway.dashboard.cache import CACHE_TTL_S, RefreshingCache
from dueline_agents.gateway.dashboard.charts import STEPS, Span, Trends
from dueline_agents.gateway.dashboard.pages import View, now_ms, page
from dueline_agents.gateway.dashboard.staleness import Staleness, warning_of
from dueline_agents.gateway.dashboard.upcoming import Upcoming, read_upcoming
from dueline_agents.gateway.http import Backend, Problem, Result, Route, RouteRequest, TenantQuery
from dueline_agents.history import FailureRow
from dueline_topics.durations import format_duration

_LATE_MS: Final = 10_000
_RECENT_MINUTES: Final = 5
_FAILURES: Final = 5


class OverviewQuery(TenantQuery):
    """The overview's query string."""

    span: Span = "1h"
    fresh: bool = False


class _Cluster(NamedTuple):
    """A snapshot of the agents' reports and of who has each partition."""

    overview: Overview
    partitions: list[PartitionStatus]
    warnings: list[str]

    def silent(self) -> list[int]:
        return [each.partition for each in self.partitions if each.partition not in self.overview.reports]

    def by_agent(self) -> dict[str | None, list[PartitionStatus]]:
        """Those that did not answer are under None."""
        held: dict[str | None, list[PartitionStatus]] = {}
        for each in self.partitions:
            report = self.overview.reports.get(each.partition)
            each.tasks = report.tasks if report else None
            held.setdefault((each.agent or "A new one") if report else None, []).append(each)
        return held


class _Alert(NamedTuple):
    """A message at the top of the overview."""

    level: str
    text: str


class OverviewPage:
    """The dashboard's front page, and the caches of what it shows."""

    def __init__(self, backend: Backend, staleness: Staleness) -> None:
        self._backend = backend
        self._cluster = RefreshingCache(self._read_cluster, CACHE_TTL_S)
        self._staleness = staleness
        self._trends = RefreshingCache(self._read_trends, CACHE_TTL_S)
        self._failures = RefreshingCache(self._read_failures, CACHE_TTL_S)
        self._upcoming = RefreshingCache(self._read_upcoming, 4 * CACHE_TTL_S)

    def route(self) -> Route:
        return page("/", self.overview_page, OverviewQuery)

    async def overview_page(self, request: RouteRequest[OverviewQuery]) -> Result:
        tenant = request.caller.tenants(request.query.tenant)
        cluster, stale_ms, recent, trends, failures, upcoming = await asyncio.gather(
            self._cluster.get(None, refresh=request.query.fresh and request.caller.is_admin),
            self._staleness.get(None),
            self._trends.get((tenant, "1h")),
            self._trends.get((tenant, request.query.span)),
            self._failures.get(tenant),
            self._upcoming.get(tenant),
        )
        concerns = [*_of_cluster(cluster, request.caller.is_admin), *_of_history(recent, stale_ms)]
        view = View(
            "overview",
            concerns=sorted(dict.fromkeys(concerns), key=lambda each: ("bad", "warn", "note").index(each.level)),
            is_judged=None not in (cluster, stale_ms, recent),
            cluster=cluster if request.caller.is_admin else None,
            stale_ms=stale_ms,
            trends=trends,
            failures=failures,
            upcoming=upcoming,
            spans=STEPS,
        )
        return Result(200, view)

    async def _read_cluster(self, _: None) -> _Cluster:
        count = await self._backend.partition_count()

        def read_placement() -> tuple[list[PartitionStatus], list[str]]:
            agents = live_agents(self._backend.settings)
            return read_partitions(self._backend.settings, count, agents), warnings_of(agents)

        overview, placement = await asyncio.gather(self._backend.overview(), self._backend.kafka(read_placement))
        return _Cluster(overview, *placement)

    async def _read_trends(self, key: tuple[str | None, Span]) -> Trends:
        tenant, (steps, step_ms) = key[0], STEPS[key[1]]
        first_ms = (now_ms() // step_ms - steps + 1) * step_ms
        counts = await self._backend.history(lambda history: history.activity(tenant, first_ms, step_ms))
        return Trends(first_ms, step_ms, steps, counts)

    async def _read_failures(self, tenant: str | None) -> list[FailureRow]:
        return (await self._backend.history(lambda history: history.failures(tenant, None, _FAILURES))).items

    async def _read_upcoming(self, tenant: str | None) -> Upcoming:
        return await self._backend.history(lambda history: read_upcoming(history, tenant, now_ms()))


def _of_cluster(cluster: _Cluster | Problem | None, is_admin: bool) -> Iterator[_Alert]:
    if isinstance(cluster, Problem):
        yield _Alert("bad", cluster.details.detail)
    if not isinstance(cluster, _Cluster):
        return
    if not cluster.overview.reports:
        yield _Alert("bad", "no scheduler agent answers, so tasks are waiting or late")
    elif silent := cluster.silent():
        share = f"{len(silent)} of {len(cluster.partitions)} partitions"
        yield _Alert("bad", f"no agent answers for {share}, so their tasks are waiting or late")
    yield from (_Alert("warn", warning) for warning in cluster.warnings if is_admin)
    for queue in cluster.overview.queues() if is_admin else ():
        waited_ms = 0 if queue.oldest_due_at is None else cluster.overview.now_ms - queue.oldest_due_at
        due = f"{counted(queue.due, 'task')} due"
        if queue.is_paused:
            yield _Alert("warn" if queue.due else "note", f"the queue `{queue.queue}` is paused, with {due}")
        elif waited_ms > _LATE_MS:
            yield _Alert("bad", f"the queue `{queue.queue}` is {format_duration(waited_ms)} behind, with {due}")


def _of_history(recent: Trends | Problem | None, stale_ms: int | Problem | None) -> Iterator[_Alert]:
    lately = f"in the last {_RECENT_MINUTES} minutes"
    if isinstance(recent, Problem):
        yield _Alert("warn", recent.details.detail)
    elif recent is not None:
        if recent.is_later_than(_LATE_MS, _RECENT_MINUTES):
            yield _Alert("warn", f"over 1% of runs were more than {format_duration(_LATE_MS)} late {lately}")
        if failed := sum(recent.of("failed")[-_RECENT_MINUTES:]):
            yield _Alert("note", f"{counted(failed, 'attempt')} failed {lately}")
    if warning := warning_of(stale_ms):
        yield _Alert("warn", warning)

"""Each handler, webhook host and script, with its workers and its figures of the last hour."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Final

from dueline.core import LATENESS_BOUNDS_MS
from dueline_agents.gateway.http import (
    LARGE_CONCURRENCY,
    Backend,
    Result,
    Route,
    RouteRequest,
    TenantQuery,
    views,
)
from dueline_agents.history import LATE, TOOK, TOOK_BOUNDS_MS, History
from dueline_topics.messages import DeclaredHandler, WorkerReport
from dueline_topics.names import SCRIPTS_QUEUE, WEBHOOKS_QUEUE, family_of

MINUTES: Final = 60

_MINUTE_MS: Final = 60_000
_RATE_MINUTES: Final = 5
_RUNNERS_QUEUES: Final = {"webhook": WEBHOOKS_QUEUE, "script": SCRIPTS_QUEUE}


@dataclass(slots=True)
class Work:
    """What is known of one thing that tasks run."""

    declared: DeclaredHandler | None = None
    counts: Counter[str] = field(default_factory=Counter)
    by_minute: Counter[tuple[int, str]] = field(default_factory=Counter)
    due: int = 0

    def series(self, measure: str) -> list[int]:
        return [self.by_minute[minute, measure] for minute in range(MINUTES)]

    def quantile_ms(self, share: float, buckets: Sequence[str], bounds_ms: Sequence[int]) -> int | None:
        """The bound of its bucket. What lies beyond the last bound counts as at it."""
        totals = list(accumulate(self.counts[each] for each in buckets))
        within = (bound for bound, total in zip(bounds_ms, totals, strict=False) if total >= share * totals[-1])
        return next(within, bounds_ms[-1]) if totals[-1] else None


@dataclass(slots=True)
class Handlers:
    """The worst come first. `has_agent` is false if no agent could say what is declared."""

    items: list[tuple[views.Handler, Work]]
    is_backlog_whole: bool
    has_agent: bool


async def list_handlers(request: RouteRequest[TenantQuery]) -> Result:
    """List the handlers, webhook hosts and scripts, each with its live workers and its figures of the last hour."""
    found = await read_handlers(request.backend, request.caller.tenants(request.query.tenant))
    return Result(200, views.Listing([view for view, _ in found.items], None))


async def read_handlers(backend: Backend, tenant: str | None) -> Handlers:
    now_ms = time.time_ns() // 1_000_000
    (works, is_whole), declared, workers = await asyncio.gather(
        backend.history(lambda history: _read_works(history, tenant, now_ms)),
        backend.declared_handlers(),
        backend.workers(),
    )
    for each in declared or ():
        works.setdefault(f"handler {each.name}", Work())
    by_name = {each.name: each for each in declared or ()}
    for label, work in works.items():
        kind, _, name = label.partition(" ")
        if kind == "handler":
            work.declared = by_name.get(name) or by_name.get(family_of(name))
    items = [(_view(label, work, workers, now_ms), work) for label, work in works.items()]
    items.sort(key=lambda item: (-item[0].failed, -item[0].due, -item[0].started, item[0].kind, item[0].name))
    return Handlers(items, is_whole, declared is not None)


def _read_works(history: History, tenant: str | None, now_ms: int) -> tuple[defaultdict[str, Work], bool]:
    works, first_ms = defaultdict[str, Work](Work), (now_ms // _MINUTE_MS - MINUTES + 1) * _MINUTE_MS
    for label, minute_ms, measure, count in history.work(tenant, first_ms):
        works[label].counts[measure] += count
        works[label].by_minute[(minute_ms - first_ms) // _MINUTE_MS, measure] += count
    backlog, is_whole = history.backlog(tenant, now_ms)
    for each in backlog:
        if each.work is not None and not each.work.startswith("message"):
            works[each.work].due += each.due
    return works, is_whole


def _view(label: str, work: Work, workers: list[WorkerReport] | None, now_ms: int) -> views.Handler:
    kind, _, name = label.partition(" ")
    declared, ended = work.declared, sum(work.counts[each] for each in TOOK)
    serving = declared.workers if declared else sum(_RUNNERS_QUEUES.get(kind) in each.queues for each in workers or ())
    recent_s = ((_RATE_MINUTES - 1) * _MINUTE_MS + now_ms % _MINUTE_MS) / 1000
    return views.Handler(
        kind=kind,
        name=name,
        workers=None if workers is None else serving,
        settings=declared.settings if declared else None,
        parameters=declared.parameters if declared else None,
        started=work.counts["started"],
        failed=work.counts["failed"],
        started_per_second=round(sum(work.series("started")[-_RATE_MINUTES:]) / recent_s, 3),
        failure_share=round(work.counts["failed"] / ended, 4) if ended else None,
        duration_p50_ms=work.quantile_ms(0.5, TOOK, TOOK_BOUNDS_MS),
        duration_p99_ms=work.quantile_ms(0.99, TOOK, TOOK_BOUNDS_MS),
        lateness_p99_ms=work.quantile_ms(0.99, LATE, LATENESS_BOUNDS_MS),
        due=work.due,
    )


ROUTES: Final = (
    Route(
        "GET",
        "/v1/handlers",
        list_handlers,
        "read",
        {200: views.Listing[views.Handler]},
        query=TenantQuery,
        concurrency=LARGE_CONCURRENCY,
    ),
)

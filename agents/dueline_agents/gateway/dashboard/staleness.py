"""Whether history runs and how far it trails, for every page that shows what it holds."""

import asyncio
from functools import wraps
from typing import Any, Final, NamedTuple

from dueline_agents.admin import concerns, history_silent_ms
from dueline_agents.gateway.dashboard.cache import CACHE_TTL_S, RefreshingCache
from dueline_agents.gateway.dashboard.pages import Handle, View, now_ms
from dueline_agents.gateway.http import Backend, Problem, Result, RouteRequest
from dueline_agents.history import History, oldest_unstored_ms
from dueline_topics.durations import format_duration

_STALE_MS: Final = 30_000


class Age(NamedTuple):
    """How far history is behind, and what is wrong with it, if anything."""

    behind_ms: int
    concern: concerns.Concern | None


class Staleness:
    """History's age, read once for all pages."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._cache = RefreshingCache(self._read, CACHE_TTL_S)

    async def get(self) -> Age | Problem | None:
        return await self._cache.get(None)

    def warning_on(self, handle: Handle) -> Handle:
        @wraps(handle)
        async def show(request: RouteRequest[Any]) -> Result:
            result, age = await asyncio.gather(handle(request), self.get())
            assert isinstance(result.body, View)
            result.body.context["stale"] = str(age.concern) if isinstance(age, Age) and age.concern else None
            return result

        return show

    async def _read(self, _: None) -> Age:
        backend = self._backend
        progress, began_ms = await backend.history(History.progress), now_ms()
        oldest_ms, silent_ms = await asyncio.gather(
            backend.kafka(lambda: oldest_unstored_ms(backend.settings, progress)),
            backend.kafka(lambda: history_silent_ms(backend.settings)),
        )
        behind_ms, concern = 0 if oldest_ms is None else max(0, began_ms - oldest_ms), None
        if behind_ms > _STALE_MS:
            advice = "so charts and lists are out of date; see that `dueline history` runs"
            concern = concerns.Concern(
                "history_behind", "warn", f"history is {format_duration(behind_ms)} behind, {advice}"
            )
        return Age(behind_ms, next(concerns.of_history(silent_ms), concern))

"""The warning on every page that shows what history holds."""

import asyncio
from functools import wraps
from typing import Any

from dueline_agents.gateway.dashboard.cache import CACHE_TTL_S, RefreshingCache
from dueline_agents.gateway.dashboard.pages import Handle, View
from dueline_agents.gateway.http import Age, Backend, Problem, Result, RouteRequest, read_age


class Staleness:
    """History's age, read once for all pages."""

    def __init__(self, backend: Backend) -> None:
        self._cache = RefreshingCache[None, Age](lambda _: read_age(backend), CACHE_TTL_S)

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

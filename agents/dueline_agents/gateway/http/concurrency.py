"""Limits how many of a key's requests are served at once, and so the memory that their bodies and answers take."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import Final

from dueline_agents.gateway.config import Key
from dueline_agents.gateway.http.problems import Problem
from dueline_topics import Code

SMALL_CONCURRENCY: Final = 256
LARGE_CONCURRENCY: Final = 16
# Large requests are slow, and a refusal serves their sender better than a long wait.
IN_FLIGHT_MAX: Final = {SMALL_CONCURRENCY: 2_048, LARGE_CONCURRENCY: 2 * LARGE_CONCURRENCY}


class ConcurrencyLimiter:
    """A limit on requests in flight.

    Each key has slots of its own, so that one tenant's slow requests hold up no other's.
    """

    def __init__(self) -> None:
        self._slots: dict[tuple[Key, int], asyncio.Semaphore] = {}
        self._in_flight = Counter[tuple[Key, int]]()

    @contextlib.asynccontextmanager
    async def slot(self, key: Key, concurrency: int) -> AsyncIterator[None]:
        """Waits for one, unless many are waiting. Routes with the same `concurrency` share that many."""
        kind, most = (key, concurrency), IN_FLIGHT_MAX[concurrency]
        if self._in_flight[kind] >= most:
            raise Problem(Code.RATE_LIMITED, f"this key has {most:,} such requests under way already")
        if kind not in self._slots:
            self._slots[kind] = asyncio.Semaphore(concurrency)
        self._in_flight[kind] += 1
        try:
            async with self._slots[kind]:
                yield
        finally:
            self._in_flight[kind] -= 1

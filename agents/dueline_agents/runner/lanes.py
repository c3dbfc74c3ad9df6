"""Keeps one slow host from taking every slot."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Hashable
from typing import Final

# An attempt waits for a place about twice as long as the host's last request took, within these bounds.
_PATIENCE_S_MIN: Final = 0.1
_PATIENCE_S_MAX: Final = 0.25
# Those that are put off come back spread out, so that trying them again leaves the runner time for other hosts.
_FIRST_RETURN_S: Final = 1.0
_RETURNS_PER_S: Final = 200
_RETURN_S_MAX: Final = 300.0
_IDLE_LANES_MAX: Final = 1_000


class Crowded(Exception):
    def __init__(self, return_in_s: float) -> None:
        self.return_in_s = return_in_s


class _Lane:
    def __init__(self, width: int) -> None:
        self.places = asyncio.Semaphore(width)
        self.users = 0
        self.moved_at_s = self.last_took_s = self.next_return_s = 0.0

    def put_off(self, now_s: float) -> Crowded:
        if self.next_return_s > now_s + _RETURN_S_MAX:
            return Crowded(random.uniform(_FIRST_RETURN_S, _RETURN_S_MAX))
        self.next_return_s = max(now_s + _FIRST_RETURN_S, self.next_return_s + 1 / _RETURNS_PER_S)
        return Crowded(self.next_return_s - now_s)


class Lanes:
    """Each host has a lane with `width` places."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._lanes: dict[Hashable, _Lane] = {}

    @contextlib.asynccontextmanager
    async def place(self, host: Hashable) -> AsyncIterator[None]:
        """Raises `Crowded` if there is none to be had soon."""
        lane = self._lane(host)
        lane.users += 1
        try:
            await self._enter(lane)
            lane.moved_at_s = began_s = time.monotonic()
            try:
                yield
            finally:
                lane.last_took_s = time.monotonic() - began_s
                lane.places.release()
        finally:
            lane.users -= 1

    async def _enter(self, lane: _Lane) -> None:
        if not lane.places.locked():
            await lane.places.acquire()
            return
        patience_s = min(max(2 * lane.last_took_s, _PATIENCE_S_MIN), _PATIENCE_S_MAX)
        if max(lane.last_took_s, time.monotonic() - lane.moved_at_s) < patience_s:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience_s):
                    await lane.places.acquire()
                    return
        raise lane.put_off(time.monotonic())

    def _lane(self, host: Hashable) -> _Lane:
        if host not in self._lanes:
            if len(self._lanes) % _IDLE_LANES_MAX == 0:
                self._lanes = {name: lane for name, lane in self._lanes.items() if lane.users}
            self._lanes[host] = _Lane(self._width)
        return self._lanes[host]

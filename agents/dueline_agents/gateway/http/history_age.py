"""Whether history runs, and how far it trails."""

import asyncio
import time
from typing import Final, NamedTuple

from dueline_agents.admin import concerns, history_silent_ms
from dueline_agents.gateway.http.backend import Backend
from dueline_agents.history import History, oldest_unstored_ms
from dueline_topics.durations import format_duration

_STALE_MS: Final = 30_000


class Age(NamedTuple):
    """How far history is behind, and what is wrong with it, if anything."""

    behind_ms: int
    concern: concerns.Concern | None


async def read_age(backend: Backend) -> Age:
    progress, began_ms = await backend.history(History.progress), time.time_ns() // 1_000_000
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

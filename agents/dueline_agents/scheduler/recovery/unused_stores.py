"""Deletes the stores that an agent no longer needs."""

import logging
from collections.abc import Container, Set
from typing import Final

from dueline_agents.scheduler.ports import Clock, Disk

# Until then a partition that comes back, as in a rolling restart, has only a little to catch up with.
_KEEP_MS: Final = 3_600_000

log = logging.getLogger("dueline.scheduler")


class UnusedStores:
    """The stores on an agent's disk of the partitions that it neither runs nor stands by for."""

    def __init__(self, disk: Disk, clock: Clock) -> None:
        self._disk = disk
        self._clock = clock
        self._used_at_ms = dict.fromkeys(disk.stored(), clock.monotonic_ms())

    def stored(self) -> list[int]:
        """The used ones too."""
        return sorted(self._used_at_ms)

    def step(self, in_use: Set[int], held: Container[int]) -> None:
        """`held` are the partitions that some agent runs. Any other's store may be the last copy of its tasks."""
        now_ms = self._clock.monotonic_ms()
        self._used_at_ms |= dict.fromkeys(in_use, now_ms)
        for number, used_at_ms in list(self._used_at_ms.items()):
            if now_ms - used_at_ms > _KEEP_MS and number in held:
                self._disk.remove(number)
                del self._used_at_ms[number]
                log.info("Deleted the store of partition %d, which has been unused for an hour", number)

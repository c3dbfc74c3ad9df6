"""A partition that this agent is running."""

import logging
from dataclasses import dataclass

from dueline._telemetry.terminal import counted
from dueline.core import Driver, Partition
from dueline_agents.scheduler.partitions.broker_clock import BrokerClock
from dueline_agents.scheduler.partitions.ticker import Ticker
from dueline_agents.scheduler.ports import Clock, Store
from dueline_agents.scheduler.recovery import ChangelogPosition

log = logging.getLogger("dueline.scheduler")


@dataclass(slots=True)
class ActivePartition:
    """The core's partition with its store and its ticker. Under the manual clock it has no ticker."""

    driver: Driver
    store: Store
    ticker: Ticker | None
    clock: Clock
    broker_clock: BrokerClock
    changelog_id: str
    changelog_end: int
    committed_offset: int
    """How far the commands have been applied, as of the last transaction."""
    _misrouted: int = 0
    _warn_at: int = 1

    @property
    def partition(self) -> Partition:
        return self.driver.partition

    def now_ms(self) -> int:
        """The broker's time, also while the partition lags. Under the manual clock, the partition's."""
        if self.ticker is None:
            return self.partition.now_ms
        return self.present_ms() or self.broker_clock.now_ms()

    def present_ms(self) -> int:
        """What a record would be stamped with now, or 0 if no tick has shown that."""
        return (self.ticker and self.ticker.broker_ms(self.clock.monotonic_ms())) or 0

    def record_timestamp(self) -> int | None:
        return None if self.ticker is None else self.broker_clock.record_timestamp(self.now_ms())

    def save(self, changelog_offset: int) -> None:
        """Call it only after Kafka has committed the driver's output."""
        output = self.driver.unsaved
        assert output is not None
        self.committed_offset = output.next_offset
        self.changelog_end = changelog_offset + 1  # The marker that commits the transaction takes an offset.
        self._count_misrouted(output.misrouted)
        position = ChangelogPosition(self.changelog_id, changelog_offset, self.clock.wall_ms())
        self.driver.save(position.as_writes(), self.present_ms())

    def _count_misrouted(self, count: int) -> None:
        self._misrouted += count
        if self._misrouted >= self._warn_at:
            self._warn_at = 10 * self._misrouted
            log.warning(
                "Partition %d has forwarded %s to their tasks' partitions. "
                "Unless the topic has just grown, some producer does not use murmur2",
                self.partition.number,
                counted(self._misrouted, "command"),
            )

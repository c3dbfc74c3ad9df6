"""Finds out in the background which queues have a topic that can take executions, and creates those that lack one."""

import logging
import time
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from typing import Final

from dueline.errors import DuelineError
from dueline.settings import Settings
from dueline_agents.cluster import Cluster
from dueline_topics.specs import stream_spec

_RECHECK_S: Final = 5.0

log = logging.getLogger("dueline.scheduler")


class Queues:
    """A record for a missing or forbidden topic would fail its whole transaction, so none may enter one."""

    def __init__(self, settings: Settings, cluster: Cluster, background: Executor) -> None:
        self.is_open: dict[str, bool] = {}
        """By outlet. One is missing until its first check has ended."""
        self._settings = settings
        self._cluster = cluster
        self._background = background
        self._wanted: set[str] = set()
        self._check: Future[dict[str, str | None]] | None = None
        self._recheck_at_s = 0.0
        self._partitions = 1

    @property
    def is_busy(self) -> bool:
        return self._check is not None

    def want(self, outlets: Iterable[str]) -> None:
        self._wanted.update(outlet for outlet in outlets if outlet not in self.is_open)

    def require(self, partitions: int) -> None:
        """From now on, a topic with fewer partitions is not open."""
        if partitions > self._partitions:
            self._partitions = partitions
            self.forget()

    def forget(self) -> None:
        """Trust no earlier check."""
        self._wanted.update(self.is_open)
        self.is_open.clear()
        self._check = None

    def step(self) -> None:
        if self._check is not None and self._check.done():
            obstacles, self._check = self._check.result(), None
            self._wanted -= obstacles.keys()
            self.is_open.update({queue: obstacle is None for queue, obstacle in obstacles.items()})
            for obstacle in set(obstacles.values()) - {None}:
                log.warning("Some tasks must wait for their queue's topic: %s", obstacle)
        if self._check is None:
            due = sorted(self._wanted)
            if not due and time.monotonic() >= self._recheck_at_s:
                self._recheck_at_s = time.monotonic() + _RECHECK_S
                due = [queue for queue, is_open in self.is_open.items() if not is_open]
            if due:
                self._check = self._background.submit(self._obstacles, due)

    def _obstacles(self, queues: list[str]) -> dict[str, str | None]:
        names = self._settings.names
        try:
            partitions = self._cluster.partition_count()
            existing = set(self._cluster.queue_topics())
        except DuelineError as error:
            return dict.fromkeys(queues, str(error))
        return {queue: self._obstacle(names.outlet(queue), partitions, existing) for queue in queues}

    def _obstacle(self, name: str, partitions: int, existing: set[str]) -> str | None:
        spec, limit = stream_spec(name), self._settings.queues_max
        try:
            if name in existing:
                topic = self._cluster.describe(name)
                if topic and topic.partitions < self._partitions:
                    topic = self._cluster.grow_if_allowed(name, partitions)
            elif not self._settings.create_topics:
                return f"{name} does not exist, and create_topics is off; run `dueline init --queue`"
            elif len(set(map(self._settings.names.queue_of, {name, *existing}))) > limit:
                return f"there are already {limit} queues; raise queues_max, or delete an unused queue's topic"
            else:
                topic = self._cluster.create(spec, partitions)
                existing.add(name)
                log.info("Created the topic %s", name)
        except DuelineError as error:
            return str(error)
        if topic and not topic.is_writable:
            return f"Kafka's ACLs do not let this agent write to {name}"
        return "; ".join(self._cluster.problems_of(spec, topic, self._partitions)) or None

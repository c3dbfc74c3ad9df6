"""Notices that the command topic has grown, and grows the other topics to match."""

import logging
import time
from concurrent.futures import Executor, Future
from typing import Final

from dueline.errors import DuelineError
from dueline.settings import Settings
from dueline_agents.cluster import Cluster

_RECHECK_S: Final = 1.0

log = logging.getLogger("dueline.scheduler")


class Growth:
    """For the agent that runs partition 0. No task may move to a partition that some topic lacks."""

    def __init__(self, settings: Settings, cluster: Cluster, background: Executor) -> None:
        self._settings = settings
        self._cluster = cluster
        self._background = background
        self._size = 0
        self._check: Future[int] | None = None
        self._recheck_at_s = 0.0

    def step(self) -> int:
        """How many partitions every topic is known to have. It is 0 until the first check has ended."""
        if self._check is not None and self._check.done():
            check, self._check = self._check, None
            self._recheck_at_s = time.monotonic() + _RECHECK_S
            try:
                self._size = max(self._size, check.result())
            except DuelineError as error:
                log.warning("Cannot bring the topics to one size: %s", error)
        if self._check is None and time.monotonic() >= self._recheck_at_s:
            self._check = self._background.submit(self._match_commands)
        return self._size

    def _match_commands(self) -> int:
        size = self._cluster.partition_count()
        if size > self._size:
            for topic in self._cluster.smaller_than(size):
                self._cluster.grow_if_allowed(topic, size)
                log.info("Grew the topic %s to %d partitions", topic, size)
        return size

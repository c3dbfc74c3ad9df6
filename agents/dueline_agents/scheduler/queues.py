"""Keeps track, in the background, of which outlets are open."""

import logging
import time
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Final

from dueline.core import Opening
from dueline.settings import Settings
from dueline_agents.cluster import Cluster
from dueline_agents.scheduler.openings import Finding, survey
from dueline_topics.names import topic_of_messages

_RECHECK_S: Final = 5.0
# Each refusal costs the agent a recovery, so a topic that passes the check and still refuses is left alone for a while.
_BARRED_S: Final = 60.0

log = logging.getLogger("dueline.scheduler")


class Queues:
    """A record for a missing or forbidden topic would fail its whole transaction, so none may enter one."""

    def __init__(self, settings: Settings, cluster: Cluster, background: Executor) -> None:
        self.openings: dict[str, Opening | None] = {}
        """By outlet, None if it is closed. One is missing until its first check has ended."""
        self._survey = partial(survey, settings, cluster)
        self._background = background
        self._wanted: set[str] = set()
        self._asked: list[str] = []
        self._check: Future[dict[str, Finding]] | None = None
        self._recheck_at_s = 0.0
        self._partitions = 1
        self._refused_at_s: dict[str, float] = {}
        self._barred: dict[str, tuple[float, str]] = {}

    @property
    def is_busy(self) -> bool:
        return self._check is not None

    def want(self, outlets: Iterable[str]) -> None:
        self._wanted.update(outlet for outlet in outlets if outlet not in self.openings)

    def require(self, partitions: int) -> None:
        """From now on, a queue's topic with fewer partitions is not open."""
        if partitions > self._partitions:
            self._partitions = partitions
            self.forget()

    def forget(self) -> None:
        """Trust no earlier check."""
        self._wanted.update(self.openings)
        self.openings.clear()
        self._check = None

    def on_refusal(self, topic: str, cause: str) -> None:
        """Kafka has refused a message. The first time, a fresh check will probably find out why."""
        now_s = time.monotonic()
        if now_s < self._refused_at_s.get(topic, -_BARRED_S * 2) + _BARRED_S * 2:
            self._barred[topic] = (now_s + _BARRED_S, f"Kafka keeps refusing messages to {topic}: {cause}")
        self._refused_at_s[topic] = now_s

    def step(self) -> None:
        if self._check is not None and self._check.done():
            findings, self._check = self._check.result(), None
            self._wanted.difference_update(self._asked)
            for outlet in self._asked:
                self._note(outlet, findings.get(outlet))
        if self._check is None:
            self._asked = sorted(self._wanted)
            if not self._asked and time.monotonic() >= self._recheck_at_s:
                self._recheck_at_s = time.monotonic() + _RECHECK_S
                # A message's topic is someone else's, and can change at any time.
                self._asked = [
                    each for each, opening in self.openings.items() if not opening or topic_of_messages(each)
                ]
            if self._asked:
                self._check = self._background.submit(self._survey, self._asked, self._partitions)

    def _note(self, outlet: str, finding: Finding | None) -> None:
        until_s, cause = self._barred.get(topic_of_messages(outlet) or "", (0.0, ""))
        if isinstance(finding, Opening) and time.monotonic() < until_s:
            finding = cause
        if isinstance(finding, str):
            log.warning("Some tasks must wait for their topic: %s", finding)
            self.openings[outlet] = None
        else:
            self.openings[outlet] = finding or self.openings.get(outlet)

"""Finds where partitions' logs begin and end: once to open a standby's store, and again to take over."""

import logging
from collections.abc import Collection, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import Final

from dueline.errors import DuelineError
from dueline_agents.scheduler.ports import Admin, Clock
from dueline_topics import Names

_RETRY_MS: Final = 1_000
_TOO_SMALL: Final = "the other topics have not grown to match the command topic"

log = logging.getLogger("dueline.scheduler")


@dataclass(frozen=True, slots=True)
class Log:
    """One partition of one topic."""

    topic_id: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Survey:
    """How a partition stood in Kafka."""

    group_offset: int
    changelog: Log
    commands: Log
    topic_size: int
    tombstone_retention_ms: int


class Surveyor:
    """Makes surveys in the background, for many partitions at a time."""

    def __init__(self, admin: Admin, names: Names, background: Executor, clock: Clock) -> None:
        self._admin = admin
        self._names = names
        self._background = background
        self._clock = clock
        self._asked: list[int] = []
        self._surveys: Future[dict[int, Survey]] | None = None
        self._retry_at_ms = 0

    @property
    def is_busy(self) -> bool:
        return self._surveys is not None

    def is_asking_about(self, number: int) -> bool:
        return self.is_busy and number in self._asked

    def poll(self, wanted: Mapping[int, Collection[str]]) -> dict[int, Survey]:
        """Gives the wanted surveys that are ready, or asks for them. Each comes with the agents to fence first."""
        if self._surveys is None:
            if wanted and self._clock.monotonic_ms() >= self._retry_at_ms:
                self._asked = sorted(wanted)
                self._surveys = self._background.submit(self._survey, self._asked, set[str]().union(*wanted.values()))
            return {}
        if not self._surveys.done():
            return {}
        done, self._surveys = self._surveys, None
        try:
            surveys, cause = done.result(), _TOO_SMALL
        except DuelineError as error:
            surveys, cause = {}, str(error)
        if len(surveys) < len(self._asked):
            log.warning("Cannot take some partitions yet: %s", cause)
            self.pause()
        return {number: survey for number, survey in surveys.items() if number in wanted}

    def pause(self) -> None:
        self._retry_at_ms = self._clock.monotonic_ms() + _RETRY_MS

    def _survey(self, numbers: list[int], to_fence: set[str]) -> dict[int, Survey]:
        """Another agent may be running them. In this order, each answer covers all that the one before it implies."""
        topics, names = self._admin.describe(), self._names
        with self._admin.probe() as probe:
            # Their open transactions would hold the changelog's readers back until they timed out.
            for agent in sorted(to_fence):
                probe.fence(agent)
            offsets = probe.group_offsets([number for number in numbers if number < topics.smallest_size])
            return {
                number: Survey(
                    group_offset=offset,
                    changelog=Log(topics.changelog_id, *probe.span(names.changelog, number)),
                    commands=Log(topics.commands_id, *probe.span(names.commands, number)),
                    topic_size=topics.size,
                    tombstone_retention_ms=topics.tombstone_retention_ms,
                )
                for number, offset in offsets.items()
            }

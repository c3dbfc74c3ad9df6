"""How far a local store has followed the changelog."""

from typing import Final, Self

from msgspec import DecodeError, Struct, msgpack

from dueline.core import Table, Writes
from dueline_agents.scheduler.ports import StoreError
from dueline_agents.scheduler.recovery.survey import Survey

_KEY: Final = b"!"


class ChangelogPosition(Struct, array_like=True, frozen=True):
    """Which changelog a store follows, how far it has, and when it last had all of it. It is saved with the rows."""

    topic_id: str
    next_offset: int
    complete_at_ms: int

    @classmethod
    def of(cls, store: Table) -> Self | None:
        try:
            return msgpack.decode(value, type=cls) if (value := store.get(_KEY)) else None
        except DecodeError as error:
            raise StoreError(str(error)) from None

    def as_writes(self) -> Writes:
        return {_KEY: msgpack.encode(self)}

    def is_stale(self, survey: Survey, wall_ms: int) -> bool:
        """Whether deletions that the store has not seen may have been compacted away."""
        return wall_ms - self.complete_at_ms > survey.tombstone_retention_ms

    def flaw(self, survey: Survey, wall_ms: int) -> str | None:
        """Why a store at this position cannot be brought up to date."""
        if self.topic_id != survey.changelog.topic_id:
            return "belongs to another topic"
        if self.is_stale(survey, wall_ms):
            return "is older than the changelog's tombstones, so it may hold tasks that have ended"
        if not survey.changelog.start <= self.next_offset <= survey.changelog.end:
            return "is at an offset that the changelog does not have"
        return None

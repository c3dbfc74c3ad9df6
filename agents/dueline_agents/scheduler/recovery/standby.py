"""Keeps one partition's store up to date with the changelog, until this agent runs the partition."""

import contextlib
import logging
from typing import Final

from msgspec.structs import replace

from dueline.core import SCRATCH, Budget, Checkpoint, Replica, read_checkpoint
from dueline_agents.scheduler.ports import FetchedRows, Machine, Store
from dueline_agents.scheduler.recovery.position import ChangelogPosition
from dueline_agents.scheduler.recovery.resume import first_offset, resume_point
from dueline_agents.scheduler.recovery.survey import Survey

# It reads so many records within a tenth of a second.
_WARM_LAG_MAX: Final = 10_000

log = logging.getLogger("dueline.scheduler")


class Standby:
    """A store that follows the changelog. Given a `takeover`, it has a `checkpoint` once it has reached that end."""

    def __init__(self, number: int, survey: Survey, machine: Machine, budget: Budget, lost_changelog: str) -> None:
        """Opens the local store, or an empty one if that cannot be brought up to date."""
        self.number = number
        self.known_end = survey.changelog.end
        self.takeover: Survey | None = None
        self.checkpoint: Checkpoint | None = None
        self.moved_at_ms = machine.clock.monotonic_ms()
        self.must_reopen = False
        """It may have missed deletions, or follows a changelog that has been replaced."""
        self._survey = survey
        self._clock = machine.clock
        self._lost_changelog = lost_changelog
        self._applied_offset = survey.group_offset
        """How far the commands are known to have been applied, by other witnesses than the changelog."""
        self.store: Store = machine.disk.open(number)
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: self.store.close())
            if position := self._usable_position():
                self.store.clear(SCRATCH)
            else:
                self.store.close()
                machine.disk.remove(number)
                self.store = machine.disk.open(number)
                position = ChangelogPosition(survey.changelog.topic_id, survey.changelog.start, self._clock.wall_ms())
            self.replica = Replica(self.store, budget)
            stack.pop_all()
        self.position: ChangelogPosition = position
        self._rows_end = position.next_offset
        self._is_at_end = self._has_followed_time = False

    @property
    def lag(self) -> int:
        return max(0, self.known_end - self.position.next_offset)

    @property
    def is_warm(self) -> bool:
        return self._is_near_end and self._has_followed_time

    def apply(self, fetched: FetchedRows) -> None:
        self.moved_at_ms, wall_ms = self._clock.monotonic_ms(), self._clock.wall_ms()
        self._rows_end, self._is_at_end = fetched.rows_end or self._rows_end, fetched.end is not None
        self.position = replace(self.position, next_offset=self._rows_end if fetched.end is None else fetched.end)
        self.must_reopen |= self.position.is_stale(self._survey, wall_ms)
        if self._is_at_end and not self.must_reopen:
            self.position = replace(self.position, complete_at_ms=wall_ms)
        self.replica.replay(fetched.rows, self.position.as_writes())
        self._has_followed_time = False

    def follow_time(self) -> bool:
        """True if there is more to do. Far from the end, it would rank tasks that have long since been dispatched."""
        if self._is_near_end and not self._has_followed_time:
            self._has_followed_time = self.replica.follow_time()
            return not self._has_followed_time
        return False

    def approach_takeover(self) -> None:
        """The first transaction must follow on from `position`, so that has to be past the last marker too."""
        if (takeover := self.takeover) is None or self.checkpoint is not None:
            return
        if takeover.changelog.topic_id != self.position.topic_id:
            self.must_reopen = True
        elif self._rows_end > takeover.changelog.end:
            self.takeover = None  # The last owner has committed since, so the survey of the commands is too old.
        elif self._is_at_end and self.position.next_offset >= takeover.changelog.end and not self.must_reopen:
            applied_offset, stored = max(self._applied_offset, takeover.group_offset), read_checkpoint(self.store)
            self.checkpoint = resume_point(self.number, stored, takeover, applied_offset, self._lost_changelog)

    @property
    def _is_near_end(self) -> bool:
        """A transaction that is open counts towards the lag, though nobody can read it yet."""
        return self._is_at_end or self.lag <= _WARM_LAG_MAX

    def _usable_position(self) -> ChangelogPosition | None:
        position, survey = ChangelogPosition.of(self.store), self._survey
        if position is not None and not (flaw := position.flaw(survey, self._clock.wall_ms())):
            return position
        if survey.changelog.start == survey.changelog.end:
            old = read_checkpoint(self.store)
            if old and old.commands_topic_id == survey.commands.topic_id:
                self._applied_offset = max(self._applied_offset, old.next_offset)
            # The store may be the last copy of the tasks, so refuse before it is deleted.
            first_offset(self.number, survey, self._applied_offset, self._lost_changelog)
        if position is not None:
            log.warning("Rebuilding partition %d from the changelog: its local store %s", self.number, flaw)
        return None

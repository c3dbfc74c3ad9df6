"""All the partitions that an agent follows. Each gets a little work between the cycles of those that it runs."""

import logging
from collections.abc import Callable, Collection, Mapping, Set
from concurrent.futures import Executor
from functools import partial
from typing import Final

from dueline._telemetry.metrics import SchedulerMetrics
from dueline.errors import DuelineError
from dueline.settings import Settings
from dueline_agents.scheduler.ports import FetchedRows, Kafka, Machine, StoreError
from dueline_agents.scheduler.recovery.standby import Standby
from dueline_agents.scheduler.recovery.survey import Survey, Surveyor
from dueline_topics.limits import MIB

# Due tasks of the running partitions wait for a step. Without any, larger steps are faster.
_ROWS_PER_STEP: Final = 4_000
_ROWS_PER_IDLE_STEP: Final = 20_000
_BYTES_PER_STEP: Final = 4 * MIB
# Longer than a broker takes to abort a transaction that has timed out.
_PATIENCE_MS: Final = 30_000
# One failure is mended by a rebuild. More mean a bad disk, and another agent should have the partition.
_STORE_FAILURES_MAX: Final = 3
_STORE_FAILURES_SPAN_MS: Final = 600_000

log = logging.getLogger("dueline.scheduler")


class Standbys:
    """The partitions that an agent follows. Every partition is one of these before the agent runs it."""

    def __init__(self, settings: Settings, machine: Machine, kafka: Kafka, background: Executor) -> None:
        self._machine = machine
        self._clock = machine.clock
        self._lost_changelog = settings.lost_changelog
        self._changelog = kafka.changelog_reader()
        self._openings = Surveyor(kafka.admin, settings.names, background, machine.clock)
        self._takeovers = Surveyor(kafka.admin, settings.names, background, machine.clock)
        self._standbys: dict[int, Standby] = {}
        self._store_failures: dict[int, list[int]] = {}

    @property
    def is_busy(self) -> bool:
        """Whether some partition waits for something that will soon be over."""
        is_behind = any(each.takeover or not each.is_warm for each in self._standbys.values())
        return is_behind or self._openings.is_busy or self._takeovers.is_busy

    def warm(self) -> list[int]:
        return sorted(number for number, each in self._standbys.items() if each.is_warm)

    def lags(self) -> dict[int, int]:
        return {number: each.lag for number, each in self._standbys.items()}

    def is_taking_over(self, number: int) -> bool:
        standby = self._standbys.get(number)
        return standby is not None and (standby.takeover is not None or self._takeovers.is_asking_about(number))

    def step(self, followed: Set[int], taking: Mapping[int, Collection[str]], running: int) -> bool:
        """`taking` has those to take over, each with the agents to fence. True if there is more to do at once."""
        for number in self._standbys.keys() - followed:
            self._close(number)
        for number, survey in self._openings.poll(dict.fromkeys(followed - self._standbys.keys(), ())).items():
            self._guarded(number, partial(self._open, number, survey, len(followed) + running))
        self._prepare_takeovers(taking)
        batches = self._changelog.read(_ROWS_PER_STEP if running else _ROWS_PER_IDLE_STEP, _BYTES_PER_STEP)
        for fetched in batches:
            self._guarded(fetched.number, partial(self._apply, fetched))
        has_more = [self._guarded(number, partial(self._advance, each)) for number, each in [*self._standbys.items()]]
        return any(has_more) or any(fetched.end is None for fetched in batches)

    def take_ready(self) -> list[Standby]:
        """Those that have been taken over. The caller now owns their stores."""
        ready = [each for each in self._standbys.values() if each.checkpoint is not None]
        for standby in ready:
            del self._standbys[standby.number]
            self._changelog.stop(standby.number)
        return ready

    def rebuild(self, number: int, error: StoreError) -> None:
        """Begins again with an empty store. Raises `DuelineError` if the disk keeps failing."""
        now_ms = self._clock.monotonic_ms()
        earlier = [at_ms for at_ms in self._store_failures.get(number, []) if now_ms - at_ms < _STORE_FAILURES_SPAN_MS]
        self._store_failures[number] = [*earlier, now_ms]
        self._close(number)
        self._machine.disk.remove(number)
        if len(earlier) + 1 >= _STORE_FAILURES_MAX:
            raise DuelineError(f"the disk under {self._machine.disk} keeps failing ({error}); no task is lost")
        log.error("Rebuilding partition %d from the changelog: its local store failed (%s)", number, error)

    def close(self) -> None:
        for number in list(self._standbys):
            self._close(number)
        self._changelog.close()

    def _open(self, number: int, survey: Survey, sharers: int) -> None:
        budget = self._machine.share_memory(sharers)
        standby = self._standbys[number] = Standby(number, survey, self._machine, budget, self._lost_changelog)
        self._changelog.start(number, standby.position.next_offset)

    def _close(self, number: int) -> None:
        if standby := self._standbys.pop(number, None):
            self._changelog.stop(number)
            standby.store.close()

    def _prepare_takeovers(self, taking: Mapping[int, Collection[str]]) -> None:
        for number, standby in self._standbys.items():
            standby.takeover = standby.takeover if number in taking else None
        wanted = {each: taking[each] for each in taking if each in self._standbys and not self._standbys[each].takeover}
        for number, survey in self._takeovers.poll(wanted).items():
            self._standbys[number].takeover, self._standbys[number].moved_at_ms = survey, self._clock.monotonic_ms()

    def _apply(self, fetched: FetchedRows) -> None:
        if fetched.error is not None:
            log.warning("Cannot read the changelog: %s", fetched.error)
            self._close(fetched.number)
            self._openings.pause()
            return
        standby = self._standbys[fetched.number]
        standby.known_end = max(standby.known_end, self._changelog.known_end(fetched.number))
        standby.apply(fetched)
        SchedulerMetrics().restored.inc(len(fetched.rows))

    def _advance(self, standby: Standby) -> bool:
        standby.approach_takeover()
        if standby.must_reopen:
            self._close(standby.number)
            return True
        if standby.takeover and self._clock.monotonic_ms() - standby.moved_at_ms > _PATIENCE_MS:
            standby.moved_at_ms = self._clock.monotonic_ms()
            log.warning(
                "Partition %d cannot read its changelog past offset %d. If Kafka is up, a transaction hangs "
                "there: see `kafka-transactions.sh find-hanging`",
                standby.number,
                standby.position.next_offset,
            )
        return standby.follow_time()

    def _guarded(self, number: int, work: Callable[[], bool | None]) -> bool | None:
        try:
            return work()
        except StoreError as error:
            self.rebuild(number, error)
            return True

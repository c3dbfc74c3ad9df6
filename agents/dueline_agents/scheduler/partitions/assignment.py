"""Makes an agent's partitions follow their placement."""

import logging
from collections.abc import Collection

from msgspec.structs import replace

from dueline._telemetry.metrics import SchedulerMetrics
from dueline._telemetry.terminal import partitions_named
from dueline_agents.scheduler.partitions.cycle import BACKGROUND_WAIT_MS, IDLE_WAIT_MS, ActivePartitions
from dueline_agents.scheduler.partitions.metrics import MetricsRecorder
from dueline_agents.scheduler.placement import Membership, Placement, place
from dueline_agents.scheduler.ports import Machine
from dueline_agents.scheduler.recovery import Standbys, UnusedStores
from dueline_topics.durations import format_duration
from dueline_topics.presence import Presence, holders

log = logging.getLogger("dueline.scheduler")


class Assignment:
    """A partition is first followed as a standby. Once warm it may be held, and then it is taken over and run."""

    def __init__(
        self,
        machine: Machine,
        membership: Membership,
        standbys: Standbys,
        partitions: ActivePartitions,
        metrics: MetricsRecorder | None,
    ) -> None:
        self._machine = machine
        self._name = machine.agent_name
        self._membership = membership
        self._standbys = standbys
        self._partitions = partitions
        self._metrics = metrics
        self._stores = UnusedStores(machine.disk, machine.clock)
        self._holds: dict[int, int] = {}
        self._placements: dict[int, Placement] = {}
        self._placed_for: list[tuple[str, int]] = []
        self._awaited_since_ms: dict[int, int] = {}
        """The partitions that wait for this agent to run them."""
        self._has_warmed_up = False

    def poll(self) -> int:
        """Call it between cycles, while no transaction of this agent can be open. Returns when to call it again."""
        now_ms, others = self._machine.clock.monotonic_ms(), self._membership.roster.alive()
        has_failed = self._take_in_failures()
        self._place(others)
        held_by_others = holders(others)
        released = self._settle_holds(held_by_others)
        copies = {number for number, each in self._placements.items() if self._name in each.copies}
        self._announce(copies, is_urgent=has_failed)
        for number in released:  # Only now, so that a successor need not wait for a store to flush.
            self._partitions.stop(number)
        self._machine.share_memory(len(copies))
        running = self._partitions.numbers()
        self._awaited_since_ms = {
            number: self._awaited_since_ms.get(number, now_ms)
            for number, each in self._placements.items()
            if each.runner == self._name and number not in running
        }
        has_more = self._standbys.step(copies - running, self._to_take_over(held_by_others), len(running))
        has_more |= self._start_ready()
        self._stores.step(copies, held_by_others)
        self._note_progress(others)
        is_waiting = self._awaited_since_ms or self._standbys.is_busy or not self._placements
        return now_ms + (0 if has_more else BACKGROUND_WAIT_MS if is_waiting else IDLE_WAIT_MS)

    def why_not_ready(self) -> str | None:
        """A rolling restart must not go on to the next agent before this one could take that one's partitions."""
        if not self._placements:
            return "it is waiting for Kafka"
        if self._awaited_since_ms:
            return "it is recovering partitions"
        return None if self._has_warmed_up else "its standbys are catching up"

    def on_leaving(self, *, has_lapsed: bool) -> None:
        if self._holds and has_lapsed:
            log.warning("Lost %s: this agent was out of touch with Kafka for too long", partitions_named(self._holds))
        elif self._holds:
            log.info("Handed over %s", partitions_named(self._holds))

    def _take_in_failures(self) -> bool:
        """After a failed transaction it goes on holding a partition. Without its store, a standby is better placed."""
        failed = self._partitions.take_failed()
        for number, error in failed.items():
            if error is not None:
                del self._holds[number]
                self._standbys.rebuild(number, error)
        return bool(failed)

    def _place(self, others: list[Presence]) -> None:
        """Nothing is decided before the agent has read the log up to its own first beat, and so knows who is there."""
        agents = [self._membership.presence, *others]
        versions = [(each.life, each.serial) for each in agents]
        if versions != self._placed_for and self._membership.roster.echoed_serial is not None:
            self._placements, self._placed_for = place(agents), versions

    def _settle_holds(self, held_by_others: Collection[int]) -> list[int]:
        """Returns the partitions that it has let go. It takes none that a live agent has yet to let go."""
        mine = {number for number, each in self._placements.items() if each.runner == self._name}
        if released := sorted(self._holds.keys() - mine):
            if any(number in held_by_others for number in released):
                log.warning("Lost %s: the other agents took this one for dead", partitions_named(released))
            else:
                log.info("Handed over %s", partitions_named(released))
        free = mine.intersection(self._standbys.warm()).difference(held_by_others)
        self._log_failovers(free - self._holds.keys())
        self._holds = dict.fromkeys(sorted(free), self._membership.next_offset) | {
            number: term for number, term in self._holds.items() if number in mine
        }
        return released

    def _log_failovers(self, taken: set[int]) -> None:
        orphans: dict[str, list[int]] = {}
        for number in sorted(taken):
            if silent := self._membership.roster.silent_last_holder(number):
                orphans.setdefault(silent, []).append(number)
        for silent, numbers in orphans.items():
            log.warning("Taking over %s: the agent %s has fallen silent", partitions_named(numbers), silent)

    def _announce(self, copies: set[int], *, is_urgent: bool) -> None:
        follows = sorted(copies - self._holds.keys())
        presence = replace(
            self._membership.presence,
            holds=dict(self._holds),
            follows=follows,
            warm=[number for number in self._standbys.warm() if number in follows],
            stored=self._stores.stored(),
            lags={number: lag for number, lag in self._standbys.lags().items() if number in follows},
        )
        self._membership.announce(presence, is_urgent=is_urgent)

    def _to_take_over(self, held_by_others: Collection[int]) -> dict[int, set[str]]:
        """Only on fresh news. Otherwise an agent that cannot hear the others could fence its successor for ever."""
        numbers = self._holds.keys() - self._partitions.numbers() - set(held_by_others)
        if not (numbers and self._partitions.can_start(numbers)):
            return {}
        is_in_touch = self._membership.has_heard_all
        return {
            number: self._membership.roster.dead_holders(number)
            for number in numbers
            if is_in_touch or self._standbys.is_taking_over(number)
        }

    def _start_ready(self) -> bool:
        waits_ms = {}
        for standby in self._standbys.take_ready():
            self._partitions.start(standby)
            waits_ms[standby.number] = self._machine.clock.monotonic_ms() - self._awaited_since_ms.pop(standby.number)
            SchedulerMetrics().recovery_time.observe(waits_ms[standby.number] / 1000)
        if waits_ms:
            log.info(
                "Running %s, after %s of recovery", partitions_named(waits_ms), format_duration(max(waits_ms.values()))
            )
        return bool(waits_ms)

    def _note_progress(self, others: list[Presence]) -> None:
        me = self._membership.presence
        is_placed = bool(self._placements) and not (me.is_cut_off and others)
        if (
            is_placed
            and me.warm == me.follows
            and self._placed_for[0] == (me.life, me.serial)
            and not self._has_warmed_up
            and self._membership.roster.is_confirmed
        ):
            self._has_warmed_up = True
            if me.follows:
                log.info("Standing by for %s", partitions_named(me.follows))
            elif not me.holds:
                log.info("Standing by: there is no partition for this agent")
        if self._metrics:
            self._metrics.count_partitions(len(self._partitions), len(self._awaited_since_ms), me, others)

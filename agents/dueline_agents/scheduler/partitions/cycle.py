"""The steps of the agent's cycle, over all the partitions that it is running."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Final

from dueline.core import CycleOutput, Driver
from dueline.settings import Settings
from dueline_agents.scheduler.partitions.active_partition import ActivePartition
from dueline_agents.scheduler.partitions.broker_clock import BrokerClock
from dueline_agents.scheduler.partitions.metrics import MetricsRecorder
from dueline_agents.scheduler.partitions.ticker import Ticker
from dueline_agents.scheduler.ports import Fetched, Kafka, Machine, StoreError, TransactionFailed
from dueline_agents.scheduler.publisher import Publication
from dueline_agents.scheduler.recovery import Standby
from dueline_agents.scheduler.topics import OutputTopics
from dueline_topics.limits import MIB

_COMMANDS_PER_CYCLE_MAX: Final = 8_000
_COMMAND_BYTES_PER_CYCLE_MAX: Final = 8 * MIB
_CHANGES_PER_TRANSACTION_MAX: Final = 8_000
_BYTES_PER_TRANSACTION_MAX: Final = 8 * MIB

_REPORT_OFFSETS_MS: Final = 200

# How soon the loop notices the other agents or a signal, and the end of work in the background.
IDLE_WAIT_MS: Final = 100
BACKGROUND_WAIT_MS: Final = 5
# After a commit, this lets every partition's tick come back for the next transaction, and lets the broker finish the
# last one. If it has not, librdkafka waits for 20 ms.
_GATHER_MS: Final = 4

log = logging.getLogger("dueline.scheduler")


class ActivePartitions:
    """The partitions that are running. One that fails stops at once, and waits in `take_failed` to be recovered."""

    def __init__(
        self, settings: Settings, machine: Machine, kafka: Kafka, topics: OutputTopics, metrics: MetricsRecorder | None
    ) -> None:
        self._policy = settings.policy
        self._machine = machine
        self._clock = machine.clock
        self._topics = topics
        self._metrics = metrics
        self._commands = kafka.reader(settings.names.commands, fetch_wait_ms=100)
        self._ticks = kafka.tick_sender()
        self._broker_clock = BrokerClock(self._ticks, machine.clock)
        self._running: OrderedDict[int, ActivePartition] = OrderedDict()
        self._failed: dict[int, StoreError | None] = {}
        self._committed_at_ms = 0
        self._offsets = kafka.offsets()
        self._unreported: dict[int, int] = {}
        self._report_at_ms = 0

    def __len__(self) -> int:
        return len(self._running)

    def numbers(self) -> set[int]:
        return set(self._running)

    def fetch(self, until_ms: int) -> list[Fetched]:
        """Waits for commands, and reads as many as one cycle may hold."""
        if (early_ms := self._committed_at_ms + _GATHER_MS - self._clock.monotonic_ms()) > 0:
            self._clock.sleep(early_ms)
        wait_ms = max(0, until_ms - self._clock.monotonic_ms())
        backlog = [record for active in self._running.values() for record in active.partition.backlog()]
        room = _COMMANDS_PER_CYCLE_MAX - len(backlog)
        room_bytes = _COMMAND_BYTES_PER_CYCLE_MAX - sum(
            len(each.value or b"") + len(each.key or b"") for each in backlog
        )
        if room <= 0 or room_bytes <= 0:
            self._clock.sleep(min(wait_ms, BACKGROUND_WAIT_MS))
            return []
        return self._commands.read(room, room_bytes, wait_ms)

    def step(self, batches: Iterable[Fetched]) -> Iterator[Publication]:
        """Applies commands and fires timers, in memory. Partitions take turns if one transaction cannot hold all.

        It steps each partition only as its output is asked for.
        """
        for fetched in batches:
            self._receive(fetched)
        self._topics.step([active.partition for active in self._running.values()])
        if self._metrics:
            self._metrics.sample(self._running, self._commands)
        changes = size_bytes = 0
        for number, active in list(self._running.items()):
            if changes >= _CHANGES_PER_TRANSACTION_MAX or size_bytes >= _BYTES_PER_TRANSACTION_MAX:
                break
            self._running.move_to_end(number)
            if output := self._step_one(active):
                yield Publication(number, output, active.changelog_end, active.record_timestamp())
                changes += output.changes
                size_bytes += output.size_bytes
        for active in self._running.values():
            active.driver.prepare()

    def save(self, changelog_offsets: Mapping[int, int]) -> None:
        """Writes the outputs that Kafka has committed to their stores."""
        for number, offset in changelog_offsets.items():
            self._committed_at_ms, active = self._clock.monotonic_ms(), self._running[number]
            if self._metrics and active.driver.unsaved:
                self._metrics.count(active.driver.unsaved, active.now_ms())
            try:
                active.save(offset)
            except StoreError as error:
                self._fail(number, error)
            self._unreported[number] = active.committed_offset
        if self._clock.monotonic_ms() >= self._report_at_ms:
            self._report_offsets()

    def tick(self) -> int:
        """Sends the ticks that are needed, and reads ahead of the timers. Returns when the next cycle must begin."""
        self._ticks.poll()
        local_ms = self._clock.monotonic_ms()
        wait_ms = BACKGROUND_WAIT_MS if self._topics.is_busy else IDLE_WAIT_MS
        for active in self._running.values():
            if active.ticker:
                wait_ms = min(wait_ms, active.ticker.step(local_ms))
        for number, active in list(self._running.items()):
            try:
                broker_ms = active.ticker and active.ticker.broker_ms(local_ms)
                if (broker_ms and active.driver.look_ahead(broker_ms)) or active.driver.has_work():
                    wait_ms = 0
                elif active.driver.unsaved:
                    wait_ms = min(wait_ms, BACKGROUND_WAIT_MS)
            except StoreError as error:
                self._fail(number, error)
        return local_ms + wait_ms

    def can_start(self, numbers: Iterable[int]) -> bool:
        """False until the broker's time is known, since it dates their first records. It asks these partitions."""
        if self._policy.manual_clock or self._broker_clock.is_set:
            return True
        self._broker_clock.ask(numbers)
        return False

    def start(self, standby: Standby) -> None:
        number, checkpoint, takeover = standby.number, standby.checkpoint, standby.takeover
        assert checkpoint is not None
        assert takeover is not None
        token, seek = self._machine.new_token(), partial(self._commands.start, number)
        driver = Driver(number, standby.replica, checkpoint, self._policy, self._topics, token, seek)
        self._running[number] = ActivePartition(
            driver=driver,
            store=standby.store,
            ticker=None if self._policy.manual_clock else Ticker(self._ticks, driver.partition, takeover.topic_size),
            clock=self._clock,
            broker_clock=self._broker_clock,
            changelog_id=standby.position.topic_id,
            changelog_end=standby.position.next_offset,
            committed_offset=checkpoint.next_offset,
        )
        self._topics.require(checkpoint.layout.count if checkpoint.layout else 1)
        self._commands.start(number, checkpoint.next_offset)

    def stop(self, number: int) -> None:
        """Drops all that is in memory for the partition."""
        self._failed.pop(number, None)
        if active := self._running.pop(number, None):
            self._commands.stop(number)
            active.store.close()

    def fail_all(self, failure: TransactionFailed) -> None:
        """After a transaction whose outcome is unknown, no partition's memory can be trusted."""
        for topic, cause in failure.refusals.items():
            self._topics.on_refusal(topic, cause)
        outputs = [output for active in self._running.values() if (output := active.driver.unsaved)]
        self._topics.distrust({destination for output in outputs for destination, _, _ in output.executions})
        for number in list(self._running):
            self._fail(number, None)

    def take_failed(self) -> dict[int, StoreError | None]:
        """The partitions that have stopped by themselves, each with its store's error if that was the cause."""
        failed, self._failed = self._failed, {}
        return failed

    def close(self) -> None:
        self._report_offsets()
        for number in list(self._running):
            self.stop(number)
        self._offsets.close()
        self._commands.close()
        self._ticks.close()
        if self._metrics:
            self._metrics.clear()

    def _report_offsets(self) -> None:
        if self._unreported:
            self._offsets.commit(self._unreported)
            self._unreported, self._report_at_ms = {}, self._clock.monotonic_ms() + _REPORT_OFFSETS_MS

    def _receive(self, fetched: Fetched) -> None:
        if fetched.is_position_lost:
            self._fail(fetched.number, None)
            return
        if fetched.error is not None:
            log.warning("Cannot read commands: %s", fetched.error)
        self._running[fetched.number].partition.receive(fetched.records)

    def _step_one(self, active: ActivePartition) -> CycleOutput | None:
        try:
            output = active.driver.step(active.present_ms())
        except StoreError as error:
            self._fail(active.partition.number, error)
            return None
        if layout := active.partition.layout:
            self._topics.require(layout.count)
        return output

    def _fail(self, number: int, error: StoreError | None) -> None:
        self.stop(number)
        self._failed[number] = error

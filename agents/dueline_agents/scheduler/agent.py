"""The agent's loop."""

import contextlib
import logging
import threading
from typing import Final

from dueline._telemetry.health import Liveness
from dueline.errors import Unreachable
from dueline.settings import Settings
from dueline_agents.scheduler.partitions import ActivePartitions, Assignment, MetricsRecorder
from dueline_agents.scheduler.placement import Membership
from dueline_agents.scheduler.ports import Kafka, Machine, TransactionFailed
from dueline_agents.scheduler.publisher import Publisher
from dueline_agents.scheduler.recovery import Standbys
from dueline_agents.scheduler.topics import OutputTopics

_RECONNECT_MS: Final = 1_000

log = logging.getLogger("dueline.scheduler")


class Agent:
    """One process's share of the partitions. It rides out Kafka's failures."""

    def __init__(self, settings: Settings, machine: Machine) -> None:
        self.is_ready = threading.Event()
        """Set once every partition that was first placed with this agent is running."""
        self.liveness = Liveness("scheduler")
        self._settings = settings
        self._machine = machine
        self._metrics = None if settings.metrics_port is None else MetricsRecorder(machine.clock)
        self._has_joined = False
        self._wake_ms = 0

    def run(self, stop: threading.Event) -> None:
        with self.liveness:
            while not stop.is_set():
                self.liveness.beat("it is waiting for Kafka")
                try:
                    with contextlib.ExitStack() as stack:
                        self._join(self._machine.connect(), stack)
                        self._serve(stop)
                except Unreachable as error:
                    log.warning("Waiting for Kafka: %s", error)
                    self._machine.clock.sleep(_RECONNECT_MS)
        log.info("Stopped")

    def _serve(self, stop: threading.Event) -> None:
        """Lasts for one membership. Partitions come and go only between cycles."""
        membership, assignment = self._membership, self._assignment
        while not stop.is_set():
            membership.poll()
            if membership.roster.has_twin:
                log.error("Another agent has this one's id, so one's state folder is a copy. This one takes a new id")
                self._machine.take_new_name()
                return
            if membership.has_lapsed:
                break
            if not self._publisher.connect():
                self.liveness.beat("it is waiting for Kafka")
                continue
            self._wake_ms = min(self._wake_ms, assignment.poll())
            self.liveness.beat(reason := assignment.why_not_ready())
            if reason is None and self._partitions:
                self.is_ready.set()
            try:
                self._cycle()
            except TransactionFailed as failure:
                log.warning("A transaction failed, so this agent recovers its partitions: %s", failure)
                self._partitions.fail_all(failure)
        self.liveness.beat("it is leaving" if stop.is_set() else "it is waiting for Kafka")
        assignment.on_leaving(has_lapsed=not stop.is_set())
        if self._publisher.is_connected:
            membership.leave()

    def _cycle(self) -> None:
        """`outputs` is lazy, so the broker is already taking one partition's records while the next is stepped."""
        batches = self._partitions.fetch(until_ms=self._wake_ms)
        outputs = self._partitions.step(batches)
        changelog_offsets = self._publisher.commit(outputs)
        self._partitions.save(changelog_offsets)
        self._wake_ms = self._partitions.tick()

    def _join(self, kafka: Kafka, stack: contextlib.ExitStack) -> None:
        """Makes the parts of one membership, with Kafka clients of their own."""
        settings, machine = self._settings, self._machine
        stack.callback(kafka.admin.close)
        if self._has_joined:
            kafka.admin.reach()  # A topic's setting that was changed meanwhile must not turn an outage into an exit.
        else:
            kafka.admin.refuse_unfit_topics()
            kafka.admin.refuse_earlier_agents()
        self._has_joined = True
        log.info("Agent %s joins at %s, with its state in %s", machine.agent_name, settings.brokers, machine.disk)
        background = machine.background()
        stack.callback(background.shutdown, wait=False, cancel_futures=True)
        self._publisher = stack.enter_context(contextlib.closing(Publisher(kafka, settings.names, machine)))
        topics = OutputTopics(kafka.admin, background, machine.clock)
        self._partitions = ActivePartitions(settings, machine, kafka, topics, self._metrics)
        stack.callback(self._partitions.close)
        standbys = stack.enter_context(contextlib.closing(Standbys(settings, machine, kafka, background)))
        self._membership = stack.enter_context(contextlib.closing(Membership(settings, machine, kafka, background)))
        self._assignment = Assignment(machine, self._membership, standbys, self._partitions, self._metrics)

"""Publishes a cycle's outputs in one Kafka transaction."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Final, NamedTuple

from msgspec import json

from dueline._telemetry.metrics import SchedulerMetrics
from dueline.core import CycleOutput
from dueline_agents.scheduler.ports import Kafka, Machine, OutgoingRecord, TransactionFailed
from dueline_topics import Message, Names
from dueline_topics.messages import CreditLost, in_records
from dueline_topics.names import WORKER_ADDRESS, grants_partition, lane_of

_RETRY_MS: Final = 500
_encode: Final = json.Encoder().encode

log = logging.getLogger("dueline.scheduler")


class Publication(NamedTuple):
    """One partition's output."""

    number: int
    output: CycleOutput
    changelog_end: int
    """Where its first row will land, unless another agent has written."""
    timestamp_ms: int | None
    """The time to date its records by, if this machine's clock will not do."""


class Publisher:
    """The agent's one transactional producer. One for each partition makes a cycle about five times as slow."""

    def __init__(self, kafka: Kafka, names: Names, machine: Machine) -> None:
        self._kafka = kafka
        self._names = names
        self._clock = machine.clock
        self._counts = {
            each: SchedulerMetrics().transactions.labels(each) for each in ("committed", "aborted", "failed")
        }
        self._producer = kafka.transactions()
        self.is_connected = False

    def connect(self) -> bool:
        """True once this agent's earlier transaction, if any, has ended. No changelog may be read before then."""
        try:
            self.is_connected = self.is_connected or self._producer.init()
        except TransactionFailed as failure:
            log.warning("Kafka does not let this agent begin transactions yet: %s", failure)
            self._replace_producer()
            self._clock.sleep(_RETRY_MS)
        return self.is_connected

    def commit(self, publications: Iterable[Publication]) -> dict[int, int]:
        """Returns, for each partition that was published, the offset after its last changelog row.

        Each output is sent as it comes, so that the broker works while the next is being decided. It commits only if
        every partition's rows have landed right behind what this agent knows of that changelog. That is the fence: an
        agent that has missed another's rows, even ones that are not committed yet, decided on an outdated table.
        """
        expected: dict[int, int] = {}
        began_ms, outcome = self._clock.monotonic_ms(), "failed"
        try:
            for number, output, changelog_end, timestamp_ms in publications:
                if not expected:
                    self._producer.begin()
                expected[number] = changelog_end + len(output.rows)
                self._send(number, output, timestamp_ms)
            if not expected:
                return {}
            if (ends := self._producer.flush()) != expected:
                self._producer.abort()
                outcome, number = "aborted", min(each for each in expected if ends.get(each) != expected[each])
                raise TransactionFailed(f"another agent has written to the changelog of partition {number}")
            self._producer.commit()
        except TransactionFailed:
            self._counts[outcome].inc()
            self._replace_producer()
            raise
        self._counts["committed"].inc()
        SchedulerMetrics().transaction_time.observe((self._clock.monotonic_ms() - began_ms) / 1000)
        return ends

    def close(self) -> None:
        self._producer.close()

    def _replace_producer(self) -> None:
        """A new producer's start aborts or completes the old one's transaction, whatever state that was in."""
        self._producer.close()
        self._producer, self.is_connected = self._kafka.transactions(), False

    def _send(self, number: int, output: CycleOutput, timestamp_ms: int | None) -> None:
        names, producer = self._names, self._producer
        executions = defaultdict[str, list[OutgoingRecord]](list)
        for destination, execution, traceparent in output.executions:
            if type(execution) is Message:
                producer.send_message(execution, traceparent, timestamp_ms)
            else:
                executions[destination].append((execution.task_id, _encode(execution), traceparent))
        for partition, message, key, traceparent in output.to_partitions:
            producer.send(names.commands, partition, [(key, _encode(message), traceparent)], timestamp_ms)
        by_topic = {names.destination(destination): records for destination, records in executions.items()}
        replies = by_topic[names.replies] = []
        lanes = defaultdict[int, list[OutgoingRecord]](list)
        for to, each in output.replies.items():
            records = lanes[lane_of(to)] if to.startswith(WORKER_ADDRESS) else replies
            records += [(to, array, None) for _, array in in_records(each)]
        for lane in output.lanes_to_notify:
            lanes[lane].append((None, _encode(CreditLost()), None))
        for to, grants in output.grants:
            lanes[lane_of(to)].append((to, _encode(grants), None))
        for lane, records in lanes.items():
            producer.send(names.grants, grants_partition(number, lane), records, timestamp_ms)
        by_topic[names.rejected] = [(key, _encode(rejection), None) for rejection, key in output.rejections]
        by_topic[names.events] = [(None, array, None) for _, array in in_records(output.events)]
        for topic, records in by_topic.items():
            if records:
                producer.send(topic, number, records, timestamp_ms)
        producer.send_rows(number, output.rows, timestamp_ms)

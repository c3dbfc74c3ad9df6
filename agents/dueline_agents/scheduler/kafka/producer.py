"""The agent's transactional producer."""

import contextlib
import time
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Concatenate, Final, ParamSpec, TypeVar

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka import Message as KafkaMessage

from dueline._kafka import CONNECT_TIMEOUT_S, PRODUCER_FAILURES, QUICK_START, KafkaClients, denial, error_of
from dueline.core import Writes
from dueline_agents.scheduler.ports import OutgoingRecord, TransactionFailed
from dueline_topics import Message, Names
from dueline_topics.messages import TRACEPARENT

P = ParamSpec("P")
T = TypeVar("T")

TRANSACTION_TIMEOUT_S: Final = 10.0

_INIT_STEP_S: Final = 0.5
_FENCED: Final = "it timed out, or another agent fenced this one on taking a partition"


def transactional_producer(clients: KafkaClients, agent: str) -> Producer:
    """Its `init_transactions` ends whatever transaction that agent has open, and fences the agent."""
    return clients.producer(
        {
            "transactional.id": agent,
            "transaction.timeout.ms": int(TRANSACTION_TIMEOUT_S * 1000),
            # If it bootstraps again as a broker restarts, a call within a transaction may never return.
            # Without it a producer can lose its way for good, so one that gets no answer is replaced.
            "metadata.recovery.strategy": "none",
            # Long enough to produce a partition's records, so that they travel as one batch.
            "linger.ms": 5,
            "queue.buffering.max.messages": 1_000_000,
            "topic.metadata.propagation.max.ms": 3_000,
        },
        QUICK_START,
    )


def _may_fail(
    method: Callable[Concatenate["ConfluentTransactions", P], T],
) -> Callable[Concatenate["ConfluentTransactions", P], T]:
    """Turns the client's failures into the port's."""

    @wraps(method)
    def call(self: "ConfluentTransactions", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(self, *args, **kwargs)
        except PRODUCER_FAILURES as failure:
            error = error_of(failure)
            was_fenced = error.code() in (KafkaError._FENCED, KafkaError._FATAL)
            raise TransactionFailed(_FENCED if was_fenced else error.str(), self.refusals()) from None

    return call


class ConfluentTransactions:
    """The `Transactions` port."""

    def __init__(self, clients: KafkaClients, names: Names, agent: str) -> None:
        self._names = names
        self._agent = agent
        self._producer = transactional_producer(clients, agent)
        self._made_at_s = time.monotonic()
        self._sizes: dict[str, int] = {}
        self._ends: dict[int, int] = {}
        self._unflushed: dict[str, int] = {}
        self._refusals: dict[str, str] = {}
        self._delivered: set[str] = set()
        # Reports of delivery are costly, so these topics get none. If one refuses, the next producer finds out which.
        self._proven: set[str] = set()

    def init(self) -> bool:
        """Raises `ConfigError` if Kafka denies this agent its id."""
        try:
            self._producer.init_transactions(_INIT_STEP_S)
        except KafkaException as failure:
            error = error_of(failure)
            if denied := denial(error, f"the transactional id {self._agent}"):
                raise denied from None
            if not error.retriable() or time.monotonic() - self._made_at_s > TRANSACTION_TIMEOUT_S:
                raise TransactionFailed(error.str()) from None
            return False
        return True

    @_may_fail
    def begin(self) -> None:
        self._ends = {}
        self._producer.begin_transaction()

    @_may_fail
    def send(self, topic: str, number: int, records: Iterable[OutgoingRecord], timestamp_ms: int | None) -> None:
        self._look_up(topic, number)
        produce = self._produce(timestamp_ms)
        for key, value, traceparent in records:
            if traceparent is None:
                produce(topic, value, key, number)
            else:
                produce(topic, value, key, number, headers={TRACEPARENT: traceparent})

    @_may_fail
    def send_message(self, message: Message, traceparent: bytes | None, timestamp_ms: int | None) -> None:
        """A topic's limit is on a batch. librdkafka can neither size batches by topic nor split a refused one."""
        target, produce = message.target, self._produce(timestamp_ms)
        topic, value = target.topic, bytes(message.payload_json)
        if (unflushed := self._unflushed.get(topic, 0) + message.size_bytes) > message.batch_bytes:
            self.flush()
            unflushed = message.size_bytes
        self._unflushed[topic] = unflushed
        if traceparent or target.headers or topic not in self._proven:
            headers: dict[str, str | bytes | None] = {TRACEPARENT: traceparent} if traceparent else {}
            produce(topic, value, target.key, on_delivery=self._on_message_delivered, headers=headers | target.headers)
        else:
            produce(topic, value, target.key)

    @_may_fail
    def send_rows(self, number: int, rows: Writes, timestamp_ms: int | None) -> None:
        self._look_up(changelog := self._names.changelog, number)
        produce = self._produce(timestamp_ms)
        *earlier, (last_key, last_value) = rows.items()
        for key, value in earlier:
            produce(changelog, value, key, number)
        produce(changelog, last_value, last_key, number, partial(self._on_last_row_delivered, number))

    @_may_fail
    def flush(self) -> dict[int, int]:
        self._unflushed.clear()
        if self._producer.flush(TRANSACTION_TIMEOUT_S):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT, "Kafka did not take the records in time"))
        return self._ends

    @_may_fail
    def commit(self) -> None:
        self._producer.commit_transaction(TRANSACTION_TIMEOUT_S)
        self._proven |= self._delivered

    @_may_fail
    def abort(self) -> None:
        self._producer.abort_transaction(TRANSACTION_TIMEOUT_S)

    def close(self) -> None:
        self._producer.purge()

    def refusals(self) -> dict[str, str]:
        """By topic, why Kafka refused a message."""
        with contextlib.suppress(*PRODUCER_FAILURES):
            self._producer.poll(0)
        return self._refusals

    def _produce(self, timestamp_ms: int | None) -> Callable[..., None]:
        produce = self._producer.produce
        return produce if timestamp_ms is None else partial(produce, timestamp=timestamp_ms)

    def _look_up(self, topic: str, number: int) -> None:
        """A producer refuses a new partition until it has seen it in the metadata."""
        if self._sizes.get(topic, 1) <= number:
            self._sizes[topic] = len(self._producer.list_topics(topic, CONNECT_TIMEOUT_S).topics[topic].partitions)

    def _on_last_row_delivered(self, number: int, _error: KafkaError | None, message: KafkaMessage) -> None:
        """A failed delivery needs no note: it fails the commit."""
        self._ends[number] = (message.offset() or 0) + 1

    def _on_message_delivered(self, error: KafkaError | None, message: KafkaMessage) -> None:
        if error is None:
            self._delivered.add(message.topic() or "")
        elif error.code() > 0:  # librdkafka's own codes say nothing about the topic.
            self._refusals[message.topic() or ""] = error.str()

"""Gathers a run's history with plain Kafka clients, and no dueline code."""

import json
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tests.chaos.history import NOTES, History, Note, Record, now_ms

_PATIENCE_S = 60
_READER = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.commit": False,
    "group.id": "witness",
    "log_level": 0,
    # Quick to find a new leader, so that the lateness it sees is not its own.
    "topic.metadata.refresh.interval.ms": 500,
    "fetch.error.backoff.ms": 50,
    "fetch.wait.max.ms": 100,
    "socket.timeout.ms": 2_000,
    "reconnect.backoff.max.ms": 500,
}


class Witness:
    """Inside its `with`, it notes when each execution can first be read."""

    def __init__(self, brokers, namespace, folder):
        self._config = _READER | {"bootstrap.servers": brokers}
        self._namespace = namespace
        self._notes = folder / NOTES
        self._seen_ms = {}
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)

    def __enter__(self):
        self._notes.touch()
        self._watcher.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._watcher.join()

    def history(self, calls):
        """The topics are read afresh, so that a record that Kafka has since lost is missed."""
        topics = {name: self._read(name) for name in ("commands", "replies", "executions", "events")}
        notes = [Note(**json.loads(line)) for line in self._notes.read_text().splitlines()]
        return History(calls, **topics, notes=notes, seen_ms=dict(self._seen_ms))

    def _read(self, name):
        topic, records = f"{self._namespace}.{name}", []
        with Consumer(self._config | {"enable.partition.eof": True}) as consumer:
            unread = set(consumer.list_topics(topic, _PATIENCE_S).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            while unread:
                message = consumer.poll(_PATIENCE_S)
                assert message is not None, f"partitions {unread} of {topic} have no end"
                if message.error() is None:
                    records += _records(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
        return records

    def _watch(self):
        """It assigns itself the partitions, since a group would add its own failovers to the lateness."""
        topic, assigned, size = f"{self._namespace}.executions", 0, 1

        def on_statistics(text):
            """Unlike a request for metadata, this cannot be held up by a frozen broker."""
            nonlocal size
            partitions = json.loads(text)["topics"].get(topic, {}).get("partitions", [0])
            size = max(map(int, partitions)) + 1

        with Consumer(self._config | {"statistics.interval.ms": 500, "stats_cb": on_statistics}) as consumer:
            while not self._done.is_set():
                while assigned < size:
                    consumer.incremental_assign([TopicPartition(topic, assigned, OFFSET_BEGINNING)])
                    assigned += 1
                if (message := consumer.poll(0.1)) is not None and message.error() is None:
                    self._seen_ms.setdefault(json.loads(message.value())["run_id"], now_ms())


def _records(message):
    """Replies and events come in arrays."""
    value, key = json.loads(message.value()), message.key()
    values = value if isinstance(value, list) else [value]
    return [Record(each, message.timestamp()[1], message.partition(), key and key.decode()) for each in values]

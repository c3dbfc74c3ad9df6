"""The agent's blocking requests about topics and offsets."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from typing import Final

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from dueline._kafka import QUICK_START, KafkaClients, close_consumer, error_of, failure_of
from dueline.core import TopicAccess
from dueline.errors import ConfigError, Unreachable
from dueline.settings import Settings
from dueline_agents.admin import Cluster
from dueline_agents.scheduler.kafka.destinations import check_destinations
from dueline_agents.scheduler.kafka.producer import TRANSACTION_TIMEOUT_S, transactional_producer
from dueline_agents.scheduler.ports import TopicFacts
from dueline_topics import Names
from dueline_topics.provisioning import TOMBSTONE_RETENTION

_REQUEST_S: Final = 5.0
_SCOUT_S: Final = 2.0

log = logging.getLogger("dueline.scheduler")


class ConfluentProbe:
    """The `Probe` port. A consumer asks, since AdminClient may segfault while brokers are away."""

    def __init__(self, clients: KafkaClients, names: Names, consumer: Consumer) -> None:
        self._clients = clients
        self._names = names
        self._consumer = consumer

    def group_offsets(self, numbers: Collection[int]) -> dict[int, int]:
        partitions = [TopicPartition(self._names.commands, number) for number in numbers]
        committed = self._consumer.committed(partitions, _REQUEST_S) if partitions else []
        return {each.partition: each.offset for each in committed}

    def fence(self, agent: str) -> None:
        producer = transactional_producer(self._clients, agent)
        producer.list_topics(self._names.commands, _REQUEST_S)  # Unless it knows a broker, it pauses for 500 ms.
        producer.init_transactions(TRANSACTION_TIMEOUT_S)

    def span(self, topic: str, number: int) -> tuple[int, int]:
        return self._consumer.get_watermark_offsets(TopicPartition(topic, number), _REQUEST_S)


class ConfluentAdmin:
    """The `Admin` port."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cluster = Cluster(settings)
        self._scout = KafkaClients(settings).consumer({"group.id": settings.names.scheduler_group})

    def reach(self) -> None:
        self._cluster.reach()

    def refuse_unfit_topics(self) -> None:
        self._cluster.refuse_unfit_topics()

    def refuse_earlier_agents(self) -> None:
        """Kafka refuses a commit from outside a group that has members. This one changes no offset."""
        names = self._settings.names
        try:
            [first] = self._scout.committed([TopicPartition(names.commands, 0)], _REQUEST_S)
            self._scout.commit(offsets=[TopicPartition(names.commands, 0, max(0, first.offset))], asynchronous=False)
        except KafkaException as failure:
            if error_of(failure).code() == KafkaError.UNKNOWN_MEMBER_ID:
                raise Unreachable("agents of an earlier version are still running; stop all of them") from None
            raise failure_of(failure, f"the group {names.scheduler_group}") from None

    def reaches_every_broker(self) -> bool:
        """It asks each broker for the end of one log that it leads. The topic of grants has logs on all of them."""
        names, leaders = self._settings.names, dict[int, TopicPartition]()
        self._scout.poll(0)  # Otherwise the reports of failed connections pile up.
        try:
            for topic in (names.commands, names.changelog, names.grants):
                partitions = self._scout.list_topics(topic, _SCOUT_S).topics[topic].partitions.values()
                leaders |= {each.leader: TopicPartition(topic, each.id) for each in partitions if each.leader >= 0}
            for partition in leaders.values():
                self._scout.get_watermark_offsets(partition, _SCOUT_S)
        except KafkaException:
            return False
        return True

    def close(self) -> None:
        close_consumer(self._scout)

    def size(self) -> int:
        return self._cluster.partition_count()

    def describe(self) -> TopicFacts:
        names, topics = self._settings.names, self._cluster.survey()
        commands, changelog = topics[names.commands], topics[names.changelog]
        if commands is None or changelog is None or None in topics.values():
            raise ConfigError("; ".join(self._cluster.problems(topics)))
        growing = [topic for topic in topics.values() if topic and topic.name != names.agents]
        smallest = min(topic.partitions // names.size(topic.name, 1) for topic in growing)
        return TopicFacts(
            commands.id, changelog.id, commands.partitions, smallest, changelog.limit(TOMBSTONE_RETENTION)
        )

    @contextlib.contextmanager
    def probe(self) -> Iterator[ConfluentProbe]:
        names, clients = self._settings.names, KafkaClients(self._settings)
        # Under read_committed, the end of a log would be given as the start of its oldest open transaction.
        config = {"group.id": names.scheduler_group, "isolation.level": "read_uncommitted"}
        with contextlib.closing(clients.consumer(config, QUICK_START)) as consumer:
            try:
                yield ConfluentProbe(clients, names, consumer)
            except KafkaException as failure:
                raise failure_of(failure, "the scheduler's offsets and transactional ids") from None

    def match_sizes(self, known_size: int) -> int:
        size = self._cluster.partition_count()
        if size > known_size:
            for topic in self._cluster.smaller_than(size):
                grown = self._cluster.grow_if_allowed(topic, size)
                log.info("Grew the topic %s to %d partitions", topic, grown.partitions)
        return size

    def check_destinations(
        self, destinations: list[str], partitions_min: int, queues_in_use: set[str]
    ) -> dict[str, TopicAccess | str]:
        return check_destinations(self._settings, self._cluster, destinations, partitions_min, queues_in_use)

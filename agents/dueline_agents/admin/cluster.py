"""Creates and checks a namespace's topics."""

import sys
import time
from collections.abc import Collection, Iterable
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Final

from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AclOperation, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from dueline._kafka import KafkaClients, error_of, failure_of
from dueline.errors import ConfigError, Unreachable
from dueline.settings import Settings
from dueline_topics.provisioning import REPLICAS, TopicSpec, topic_specs

_REQUEST_S: Final = 10.0
_SPREAD_S: Final = 15.0
_KAFKAS_DEFAULTS: Final = {
    "delete.retention.ms": 86_400_000,
    "max.message.bytes": 1_048_588,
    "message.timestamp.before.max.ms": -1,
}
_REFUSED_SETTING: Final = {KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST}


@dataclass(frozen=True, slots=True)
class TopicState:
    """A topic as the brokers describe it."""

    name: str
    id: str
    partitions: int
    replicas: int
    config: dict[str, str]
    is_writable: bool
    is_led: bool
    """Whether every partition has a leader."""

    def limit(self, name: str) -> int:
        """A setting that is a size or a duration. Where the cluster hides it, Kafka's default stands in."""
        value = int(self.config.get(name, _KAFKAS_DEFAULTS[name]))
        return sys.maxsize if value == -1 else value


class Cluster:
    """The Kafka cluster, as one namespace's administrator sees it.

    Sizes are given in partitions of the command topic, and a topic gets as many as it needs for those.
    Every method raises `Unreachable` if the brokers do not answer, and `ConfigError` if they deny it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._names = settings.names
        self._clients = KafkaClients(settings)
        self.admin = self._clients.admin()

    def reach(self) -> None:
        """Raises sooner than other requests do if no broker answers, and says more."""
        self._clients.metadata(self.admin, self._names.commands)

    def partition_count(self) -> int:
        return self._clients.partition_count(self.admin, self._names.commands)

    def topics(self) -> set[str]:
        """All that this login may see."""
        return set(self._clients.metadata(self.admin).topics)

    def queue_topics(self) -> list[str]:
        return sorted(filter(self._names.queue_of, self.topics()))

    def smaller_than(self, partitions: int) -> list[str]:
        """The namespace's topics, other than the command topic, that are too small for so many partitions of it."""
        fixed = {spec.name for spec in topic_specs(self._names)} - {self._names.commands}
        topics = self._clients.metadata(self.admin).topics
        ours = (name for name in topics if name in fixed or self._names.queue_of(name))
        return sorted(name for name in ours if len(topics[name].partitions) < self._names.size(name, partitions))

    def describe(self, topic: str) -> TopicState | None:
        """None if there is no such topic."""
        self.admin.poll(0)  # Otherwise the reports of failed connections pile up.
        try:
            found = self.admin.describe_topics(
                TopicCollection([topic]), include_authorized_operations=True, request_timeout=_REQUEST_S
            )[topic].result()
            resource = ConfigResource(ResourceType.TOPIC, topic)
            config = self.admin.describe_configs([resource], request_timeout=_REQUEST_S)[resource].result()
        except KafkaException as failure:
            if error_of(failure).code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            raise failure_of(failure, f"the topic {topic}") from None
        operations = found.authorized_operations
        return TopicState(
            name=topic,
            id=str(found.topic_id),
            partitions=len(found.partitions),
            replicas=min(len(partition.replicas) for partition in found.partitions),
            config={name: entry.value for name, entry in config.items() if entry.value is not None},
            is_writable=operations is None or AclOperation.WRITE in operations,
            is_led=all(partition.leader is not None for partition in found.partitions),
        )

    def with_records(self, topics: Collection[str]) -> set[str]:
        """Those of these topics that hold any."""
        known = self._clients.metadata(self.admin).topics
        places = [(topic, number) for topic in topics if topic in known for number in known[topic].partitions]
        starts = self._offsets(places, OffsetSpec.earliest())  # type: ignore[no-untyped-call]
        ends = self._offsets(places, OffsetSpec.latest())  # type: ignore[no-untyped-call]
        return {topic for topic, number in places if starts[topic, number] < ends[topic, number]}

    def create(self, spec: TopicSpec, partitions: int) -> TopicState:
        """Returns once the topic can be used, also if someone else created it first.

        It gets as many replicas as the command topic has, or else as many as the cluster allows, up to three. Counting
        the brokers would leave out one that is down. Check its settings afterwards: some may have been left out.
        """
        commands = self.describe(self._names.commands)
        replicas, has_optional_settings = commands.replicas if commands else REPLICAS, True
        while True:
            topic = NewTopic(
                spec.name,
                self._names.size(spec.name, partitions),
                replicas,
                config=spec.config(replicas, has_optional_settings),
            )
            try:
                self.admin.create_topics([topic], request_timeout=_REQUEST_S)[spec.name].result()
            except KafkaException as failure:
                code = error_of(failure).code()
                if code == KafkaError.INVALID_REPLICATION_FACTOR and not commands and replicas > 1:
                    replicas -= 1
                    continue
                if code in _REFUSED_SETTING and has_optional_settings:
                    has_optional_settings = False
                    continue
                if code != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise failure_of(failure, f"the new topic {spec.name}") from None
            return self._await(spec.name, 1)

    def grow_if_allowed(self, topic: str, partitions: int) -> TopicState:
        """For an agent, which leaves topics alone if the operator manages them."""
        if not self._settings.create_topics:
            size = self._names.size(topic, partitions)
            raise ConfigError(f"{topic} needs {size} partitions, and create_topics is off; run `dueline init`")
        return self.grow(topic, partitions)

    def grow(self, topic: str, partitions: int) -> TopicState:
        """Returns once the new partitions can be used, also if someone else added them first."""
        size = self._names.size(topic, partitions)
        try:
            request = NewPartitions(topic, size)
            self.admin.create_partitions([request], request_timeout=_REQUEST_S)[topic].result()
        except KafkaException as failure:
            if error_of(failure).code() != KafkaError.INVALID_PARTITIONS:
                raise failure_of(failure, f"more partitions of {topic}") from None
        return self._await(topic, size)

    def delete_namespace(self) -> None:
        topics = [spec.name for spec in topic_specs(self._names)]
        wait(self.admin.delete_topics(topics, request_timeout=_REQUEST_S).values())

    def survey(self) -> dict[str, TopicState | None]:
        """The topics that the namespace cannot run without."""
        self.reach()
        return {spec.name: self.describe(spec.name) for spec in topic_specs(self._names)}

    def problems(self, topics: dict[str, TopicState | None], *, of_size: bool = True) -> list[str]:
        """What is wrong with the surveyed topics, each with its remedy."""
        if (commands := topics[self._names.commands]) is None:
            return [f"the topic {self._names.commands} does not exist; run `dueline init --partitions 4`"]
        return [
            problem
            for spec in topic_specs(self._names)
            for problem in self.problems_of(spec, topics[spec.name], commands.partitions * of_size)
        ]

    def refuse_unfit_topics(self) -> None:
        """Raises `ConfigError` unless an agent with this login can run. A topic that is too small does not stop it."""
        topics = self.survey()
        refuse_problems(self.problems(topics, of_size=False))
        if barred := [topic.name for topic in topics.values() if topic and not topic.is_writable]:
            raise ConfigError(f"Kafka's ACLs bar writing to {', '.join(barred)}; see `dueline init --print`")

    def problems_of(self, spec: TopicSpec, topic: TopicState | None, partitions: int) -> list[str]:
        if topic is None:
            return [f"the topic {spec.name} does not exist; run `dueline init`"]
        problems = [
            f"{spec.name} has {wrong.name}={topic.config[wrong.name]}, so {wrong.otherwise}; run\n"
            f"    kafka-configs.sh --bootstrap-server {self._settings.brokers} --alter "
            f"--topic {spec.name} --add-config {wrong.name}={wrong.value}"
            for wrong in spec.violations(topic.config, topic.replicas)
        ]
        if topic.partitions < (size := self._names.size(spec.name, partitions)):
            problems.append(f"{spec.name} has {topic.partitions} of the {size} partitions it needs; run `dueline init`")
        return problems

    def _offsets(self, places: list[tuple[str, int]], end: OffsetSpec) -> dict[tuple[str, int], int]:
        request = {TopicPartition(*place): end for place in places}
        try:
            answers = self.admin.list_offsets(request, request_timeout=_REQUEST_S) if places else {}
            return {(each.topic, each.partition): answer.result().offset for each, answer in answers.items()}
        except KafkaException as failure:
            raise failure_of(failure, "the offsets of the queues' topics") from None

    def _await(self, topic: str, partitions: int) -> TopicState:
        """A change takes a moment to reach every broker."""
        deadline_s = time.monotonic() + _SPREAD_S
        while not ((state := self.describe(topic)) and state.is_led and state.partitions >= partitions):
            if time.monotonic() > deadline_s:
                raise Unreachable(f"the topic {topic} has no leaders after {_SPREAD_S:g} s")
            time.sleep(0.02)
        return state


def too_few_replicas(commands: TopicState, topics: Iterable[TopicState | None]) -> list[str]:
    """Tasks go on leaving by such topics, so this does not stop an agent."""
    return [
        f"{topic.name} has {topic.replicas} of the {commands.replicas} replicas that {commands.name} has, so a "
        "broker's failure can lose its records; add replicas with kafka-reassign-partitions.sh"
        for topic in topics
        if topic and topic.replicas < commands.replicas
    ]


def refuse_problems(problems: Iterable[str]) -> None:
    if listed := "".join(f"\n  - {problem}" for problem in problems):
        raise ConfigError(f"the topics are not as dueline needs them:{listed}")

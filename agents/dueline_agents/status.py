"""What `dueline status` reports: topics, agents and lag."""

import contextlib
from typing import Final

from confluent_kafka import KafkaException, TopicPartition
from msgspec import Struct

from dueline.kafka import Contact, failure_of
from dueline.settings import Settings
from dueline_agents.cluster import Cluster, TopicState

NO_AGENT: Final = "no scheduler agent is running; start one with `dueline scheduler`"

_REQUEST_S: Final = 5.0


class TopicStatus(Struct):
    name: str
    partitions: int
    replicas: int


class AgentStatus(Struct):
    name: str
    host: str
    partitions: list[int]


class PartitionStatus(Struct):
    partition: int
    agent: str | None
    lag: int
    """Offsets of the command topic that no agent has applied yet."""


class Status(Struct):
    brokers: str
    namespace: str
    topics: list[TopicStatus]
    agents: list[AgentStatus]
    partitions: list[PartitionStatus]
    problems: list[str]


def read_status(settings: Settings) -> Status:
    cluster = Cluster(settings)
    topics = cluster.survey()
    problems = cluster.problems(topics)
    found = [*topics.values(), *map(cluster.describe, cluster.queue_topics())]
    listed = [TopicStatus(topic.name, topic.partitions, topic.replicas) for topic in found if topic]
    status = Status(settings.brokers, settings.namespace, listed, [], [], problems)
    if commands := topics[settings.names.commands]:
        status.agents = live_agents(settings, cluster)
        owners = {number: agent.name for agent in status.agents for number in agent.partitions}
        lags = _lags(settings, commands)
        status.partitions = [PartitionStatus(number, owners.get(number), lag) for number, lag in enumerate(lags)]
        if not status.agents:
            problems.append(NO_AGENT)
    return status


def live_agents(settings: Settings, cluster: Cluster) -> list[AgentStatus]:
    group = settings.names.scheduler_group
    try:
        members = cluster.admin.describe_consumer_groups([group], request_timeout=_REQUEST_S)[group].result().members
    except KafkaException as failure:
        raise failure_of(failure, f"the group {group}") from None
    agents = [
        AgentStatus(
            member.client_id,
            member.host.lstrip("/"),
            sorted(each.partition for each in member.assignment.topic_partitions),
        )
        for member in members
    ]
    return sorted(agents, key=lambda agent: agent.name)


def _lags(settings: Settings, commands: TopicState) -> list[int]:
    group = settings.names.scheduler_group
    partitions = [TopicPartition(commands.name, number) for number in range(commands.partitions)]
    config = {"group.id": group, "isolation.level": "read_uncommitted"}
    with contextlib.closing(Contact(settings).consumer(config)) as probe:
        try:
            applied = probe.committed(partitions, _REQUEST_S)
            spans = [probe.get_watermark_offsets(partition, _REQUEST_S) for partition in partitions]
        except KafkaException as failure:
            raise failure_of(failure, f"the group {group}") from None
    return [max(0, end - max(start, each.offset)) for each, (start, end) in zip(applied, spans, strict=True)]

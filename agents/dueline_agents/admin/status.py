"""What `dueline status` reports: topics, agents, workers, lag, queues and the layout."""

import contextlib
from collections.abc import Collection, Iterable
from typing import Final

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from msgspec import Struct

from dueline._kafka import KafkaClients, error_of, failure_of
from dueline._telemetry.terminal import partitions_named
from dueline.errors import DuelineError
from dueline.settings import Settings
from dueline_agents.admin import concerns
from dueline_agents.admin.cluster import Cluster, too_few_replicas
from dueline_agents.admin.history_pulse import history_silent_ms
from dueline_agents.admin.overview import Inspector, Resize
from dueline_agents.admin.presences import live_agents
from dueline_topics.messages import QueueReport
from dueline_topics.presence import Presence, holders

NO_AGENT: Final = "no scheduler agent is running; start one with `dueline scheduler`"

_REQUEST_S: Final = 5.0
# A new cluster makes its groups' coordinator only when it is first asked for one, and that request gets no answer.
_FIRST_REQUEST_S: Final = 1.5


class TopicStatus(Struct):
    """A topic's size."""

    name: str
    partitions: int
    replicas: int


class AgentStatus(Struct):
    """A live agent, with the partitions that it holds."""

    name: str
    host: str
    partitions: list[int]


class WorkerStatus(Struct):
    """A worker of one queue, with the partitions that it takes runs from."""

    name: str
    queue: str
    partitions: list[int]
    """With none, it is a spare in the group that reads the queue's offers."""


class StandbyStatus(Struct):
    """An agent that follows a partition."""

    agent: str
    lag: int | None
    """Offsets of the changelog that it has yet to read. None until it has opened its store."""
    is_warm: bool
    """Whether it could take over at once."""


class PartitionStatus(Struct):
    """A partition's owner, backlog and standbys."""

    partition: int
    agent: str | None
    lag: int
    """Offsets of the command topic that no agent has applied yet."""
    tasks: int | None = None
    """All that it remembers, ended or not. None if it did not answer."""
    standbys: list[StandbyStatus] = []


class Status(Struct):
    """All that `dueline status` shows."""

    brokers: str
    namespace: str
    topics: list[TopicStatus]
    agents: list[AgentStatus]
    partitions: list[PartitionStatus]
    problems: list[str]
    workers: list[WorkerStatus] = []
    layout: int | None = None
    """How many partitions share the tasks."""
    resize: Resize | None = None
    queues: list[QueueReport] = []
    now: int | None = None
    warnings: list[str] = []

    def add(self, found: Iterable[concerns.Concern]) -> None:
        for each in found:
            if each.level != "note":
                (self.problems if each.is_problem else self.warnings).append(str(each))


def read_status(settings: Settings) -> Status:
    status = read_membership(settings)
    held = [each.partition for each in status.partitions if each.agent]
    if status.partitions:
        status.add(concerns.of_history(history_silent_ms(settings)))
    if not held:
        return status
    try:
        with Inspector(settings) as inspector:
            overview = inspector.overview(held)
    except DuelineError as error:
        status.problems.append(f"the agents could not be asked for their queues: {error}")
        return status
    status.layout, status.resize, status.queues = overview.count, overview.resize(), overview.queues()
    status.workers += [WorkerStatus(*worker, numbers) for worker, numbers in sorted(overview.workers().items())]
    status.now = overview.now_ms or None
    status.add(concerns.of_queues(status.queues, overview.now_ms))
    status.problems += sorted({problem for report in overview.reports.values() for problem in report.problems})
    for each in status.partitions:
        each.tasks = overview.reports[each.partition].tasks if each.partition in overview.reports else None
    if silent := [each.partition for each in status.partitions if each.tasks is None]:
        fate = "so the tasks there are waiting or late, and the queues' counts leave them out"
        status.problems.append(f"no agent answers for {partitions_named(silent)}, {fate}")
    return status


def read_membership(settings: Settings) -> Status:
    """The part of the status that Kafka knows without asking an agent."""
    names, cluster = settings.names, Cluster(settings)
    topics = cluster.survey()
    problems = cluster.problems(topics)
    found = [*topics.values(), *(cluster.describe(name) for name in cluster.queue_topics() if name not in topics)]
    listed = [TopicStatus(topic.name, topic.partitions, topic.replicas) for topic in found if topic]
    status = Status(settings.brokers, settings.namespace, listed, [], [], problems)
    if commands := topics[settings.names.commands]:
        problems += too_few_replicas(commands, found)
        agents = live_agents(settings) if topics[names.agents] else []
        status.agents = [AgentStatus(each.agent, each.host, sorted(each.holds)) for each in agents]
        status.add(concerns.of_agents(agents))
        queues = [
            queue for topic in listed if (queue := names.queue_of(topic.name)) and topic.name == names.offers(queue)
        ]
        status.workers = [
            worker for queue in queues for worker in _readers_of(queue, names.worker_group(queue), cluster)
        ]
        status.partitions = read_partitions(settings, commands.partitions, agents)
        if not status.agents:
            problems.append(NO_AGENT)
    return status


def _readers_of(queue: str, group: str, cluster: Cluster, timeout_s: float = _FIRST_REQUEST_S) -> list[WorkerStatus]:
    """Such a request can make an admin client crash its process in a later outage, so it is only for a command."""
    try:
        members = cluster.admin.describe_consumer_groups([group], request_timeout=timeout_s)[group].result().members
    except KafkaException as failure:
        if error_of(failure).code() == KafkaError.GROUP_ID_NOT_FOUND:
            return []
        if error_of(failure).code() == KafkaError._TIMED_OUT and timeout_s < _REQUEST_S:
            return _readers_of(queue, group, cluster, _REQUEST_S)
        raise failure_of(failure, f"the group {group}") from None
    return [
        WorkerStatus(member.client_id, queue, sorted(each.partition for each in member.assignment.topic_partitions))
        for member in sorted(members, key=lambda member: member.client_id)
    ]


def read_partitions(settings: Settings, count: int, agents: Collection[Presence]) -> list[PartitionStatus]:
    """Unlike an admin client, this is safe in an outage."""
    group = settings.names.scheduler_group
    partitions = [TopicPartition(settings.names.commands, number) for number in range(count)]
    config = {"group.id": group, "isolation.level": "read_uncommitted"}
    with contextlib.closing(KafkaClients(settings).consumer(config)) as probe:
        try:
            applied = probe.committed(partitions, _REQUEST_S)
            spans = [probe.get_watermark_offsets(partition, _REQUEST_S) for partition in partitions]
        except KafkaException as failure:
            raise failure_of(failure, f"the group {group}") from None
    owners = {number: holder.agent for number, holder in holders(agents).items()}
    return [
        PartitionStatus(
            number,
            owners.get(number),
            max(0, end - max(start, applied[number].offset)),
            standbys=[
                StandbyStatus(each.agent, each.lags.get(number), number in each.warm and not each.is_cut_off)
                for each in agents
                if number in each.follows
            ],
        )
        for number, (start, end) in enumerate(spans)
    ]

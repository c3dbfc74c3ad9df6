"""Whether an outlet's topic can take records. These calls block, so they run beside the agent's loop."""

import logging
from typing import Final

from dueline.core import Opening
from dueline.errors import DuelineError, Unreachable
from dueline.settings import Settings
from dueline_agents.cluster import Cluster
from dueline_topics.names import topic_of_messages
from dueline_topics.specs import stream_spec

Finding = Opening | str
"""How it is open, or why it is not."""

_UNWRITABLE: Final = "Kafka's ACLs do not let this agent write to {}"
# Kafka checks the age of a transaction's marker too. It never resends one that is refused, and the agent is stuck.
_AGE_MAX: Final = "message.timestamp.before.max.ms"
_AGE_MS_MIN: Final = 60_000

log = logging.getLogger("dueline.scheduler")


def survey(settings: Settings, cluster: Cluster, outlets: list[str], partitions_min: int) -> dict[str, Finding]:
    """It creates and grows queues' topics, and never a message's. If Kafka is away, some outlets are left out."""
    findings: dict[str, Finding] = {}
    by_topic: dict[str, Finding] = {}
    try:
        existing = cluster.topics()
        for outlet in outlets:
            if topic := topic_of_messages(outlet):
                findings[outlet] = by_topic[topic] = by_topic.get(topic) or _of_messages(cluster, topic, existing)
            else:
                findings[outlet] = _of_queue(settings, cluster, settings.names.outlet(outlet), existing, partitions_min)
    except DuelineError as error:
        log.warning("Cannot check the topics that tasks are for: %s", error)
    return findings


def _of_messages(cluster: Cluster, name: str, existing: set[str]) -> Finding:
    try:
        topic = cluster.describe(name) if name in existing else None
    except Unreachable:
        raise
    except DuelineError:
        return f"Kafka's ACLs do not let this agent read the settings of {name}; grant it DescribeConfigs"
    if topic is None:
        return f"{name} does not exist, or Kafka's ACLs hide it from this agent"
    if not topic.is_writable:
        return _UNWRITABLE.format(name)
    if int(topic.config.get(_AGE_MAX, _AGE_MS_MIN)) < _AGE_MS_MIN:
        return f"{name} could refuse Kafka's own end of a transaction; set its {_AGE_MAX} to {_AGE_MS_MIN} or more"
    return Opening(int(topic.config["max.message.bytes"]), needs_key="compact" in topic.config["cleanup.policy"])


def _of_queue(settings: Settings, cluster: Cluster, name: str, existing: set[str], partitions_min: int) -> Finding:
    spec, limit = stream_spec(name), settings.queues_max
    try:
        if name in existing:
            topic = cluster.describe(name)
            if topic and topic.partitions < partitions_min:
                topic = cluster.grow_if_allowed(name, cluster.partition_count())
        elif not settings.create_topics:
            return f"{name} does not exist, and create_topics is off; run `dueline init --queue`"
        elif len(set(map(settings.names.queue_of, {name, *existing})) - {None}) > limit:
            return f"there are already {limit} queues; raise queues_max, or delete an unused queue's topic"
        else:
            topic = cluster.create(spec, cluster.partition_count())
            existing.add(name)
            log.info("Created the topic %s", name)
    except DuelineError as error:
        return str(error)
    if topic and not topic.is_writable:
        return _UNWRITABLE.format(name)
    return "; ".join(cluster.problems_of(spec, topic, partitions_min)) or Opening()

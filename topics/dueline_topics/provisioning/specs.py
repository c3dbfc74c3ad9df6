"""The settings that each topic is created with, and those that it must keep."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from dueline_topics.limits import MIB, RECORD_BYTES_MAX
from dueline_topics.names import Names

_HOUR_MS: Final = 3_600_000
_DAY_MS: Final = 24 * _HOUR_MS
_UNLIMITED: Final = "-1"

REPLICAS: Final = 3
TOMBSTONE_RETENTION: Final = "delete.retention.ms"
# A managed cluster, such as MSK Serverless, lets no topic set these. Its own values then usually do.
_OPTIONAL: Final = {TOMBSTONE_RETENTION, "min.insync.replicas", "segment.bytes"}


@dataclass(frozen=True, slots=True)
class Setting:
    """A topic setting. It must equal `value`, or if `least` is given, be at least that."""

    name: str
    value: str
    otherwise: str
    least: int | None = None

    def allows(self, actual: str) -> bool:
        if self.least is None:
            return actual == self.value
        return actual == _UNLIMITED or int(actual) >= self.least


@dataclass(frozen=True, slots=True)
class TopicSpec:
    """A topic's name, the settings that it must keep, and hints that it is only created with."""

    name: str
    settings: tuple[Setting, ...]
    hints: tuple[tuple[str, str], ...] = ()

    def config(self, replicas: int, has_optional_settings: bool = True) -> dict[str, str]:
        """What to create the topic with."""
        wanted = {setting.name: setting.value for setting in (*self.settings, _in_sync(replicas))} | dict(self.hints)
        return {name: value for name, value in wanted.items() if has_optional_settings or name not in _OPTIONAL}

    def violations(self, config: Mapping[str, str], replicas: int) -> list[Setting]:
        """The settings that `config` gets wrong. Those that a cluster does not reveal pass."""
        wanted = (*self.settings, _in_sync(replicas), _CLEAN_ELECTIONS)
        return [each for each in wanted if each.name in config and not each.allows(config[each.name])]


def _in_sync(replicas: int) -> Setting:
    least = 2 if replicas >= 3 else 1
    return Setting("min.insync.replicas", str(least), "one broker's failure can lose records", least)


# Checked but never set: it is Kafka's default, and a managed cluster may not let a topic name it.
_CLEAN_ELECTIONS: Final = Setting("unclean.leader.election.enable", "false", "a failover can lose acknowledged records")
_RECORD_SIZE: Final = Setting(
    "max.message.bytes", str(RECORD_BYTES_MAX + 12), "large tasks do not fit", least=RECORD_BYTES_MAX
)
_STREAM: Final = (
    Setting("cleanup.policy", "delete", "compaction drops unread records"),
    Setting("retention.ms", str(7 * _DAY_MS), "a weekend's outage loses records", least=3 * _DAY_MS),
    Setting("retention.bytes", _UNLIMITED, "a backlog loses records"),
    _RECORD_SIZE,
)
_APPEND_TIME: Final = Setting("message.timestamp.type", "LogAppendTime", "a producer's clock can make tasks fire early")
_TABLE: Final = (
    Setting("cleanup.policy", "compact", "waiting tasks are deleted as they age"),
    Setting(TOMBSTONE_RETENTION, str(7 * _DAY_MS), "a slow restore revives ended tasks", least=_HOUR_MS),
    _RECORD_SIZE,
)
_PRESENCES: Final = (
    Setting("cleanup.policy", "delete", "Kafka refuses the agents' records, which have no key"),
    Setting("message.timestamp.type", "LogAppendTime", "an agent's clock can make it look dead"),
)


def stream_spec(topic: str) -> TopicSpec:
    return TopicSpec(topic, _STREAM)


def topic_specs(names: Names) -> list[TopicSpec]:
    """The topics that a namespace cannot run without, the command topic first."""
    return [
        TopicSpec(names.commands, (_APPEND_TIME, *_STREAM)),
        # Only closed segments are compacted, and a restore reads whatever has not been.
        TopicSpec(names.changelog, _TABLE, hints=(("segment.bytes", str(128 * MIB)),)),
        TopicSpec(names.agents, _PRESENCES, hints=(("retention.ms", str(_HOUR_MS)), ("segment.bytes", str(16 * MIB)))),
        *map(
            stream_spec, (names.executions(), names.offers(), names.grants, names.replies, names.rejected, names.events)
        ),
    ]

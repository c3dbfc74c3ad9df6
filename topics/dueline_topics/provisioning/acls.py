"""The least access that each role needs."""

from dataclasses import dataclass
from typing import Literal

from dueline_topics.names import Names

Role = Literal["scheduler", "client", "consumer", "worker", "history", "gateway", "operator"]


@dataclass(frozen=True, slots=True)
class Grant:
    """Kafka lets whoever may read or write a resource describe it too."""

    role: Role
    resource: Literal["topic", "group", "transactional-id"]
    name: str
    operations: tuple[str, ...]
    prefixed: bool = False


def grants(names: Names) -> list[Grant]:
    # Alter adds partitions. It changes no setting.
    publish = ("Write", "DescribeConfigs", "Alter")
    return [
        Grant("scheduler", "topic", names.commands, ("Read", "Write", "DescribeConfigs")),
        Grant("scheduler", "topic", names.agents, ("Read", "Write", "DescribeConfigs")),
        Grant("scheduler", "topic", names.changelog, ("Read", *publish)),
        Grant("scheduler", "topic", names.executions(), ("Create", *publish), prefixed=True),
        Grant("scheduler", "topic", names.offers(""), ("Create", *publish), prefixed=True),
        Grant("scheduler", "topic", names.grants, publish),
        Grant("scheduler", "topic", names.replies, publish),
        Grant("scheduler", "topic", names.rejected, publish),
        Grant("scheduler", "topic", names.events, publish),
        Grant("scheduler", "group", names.scheduler_group, ("Read",)),
        Grant("scheduler", "group", names.history_pulse, ("Describe",)),
        # The prefix lets an agent fence the one whose partition it takes.
        Grant("scheduler", "transactional-id", names.agent(""), ("Write",), prefixed=True),
        *_to_command("client", names),
        *_to_command("worker", names),
        Grant("worker", "topic", names.grants, ("Read",)),
        Grant("worker", "topic", names.offers(""), ("Read",), prefixed=True),
        Grant("worker", "group", names.worker_group(""), ("Read",), prefixed=True),
        Grant("consumer", "topic", names.executions(), ("Read",), prefixed=True),
        Grant("consumer", "group", names.consumer_group(""), ("Read",), prefixed=True),
        Grant("history", "topic", names.events, ("Read",)),
        Grant("history", "topic", names.rejected, ("Read",)),
        Grant("history", "group", names.history_group(""), ("Read",), prefixed=True),
        *_to_command("gateway", names),
        # For the dashboard's agents and lag, and for how stale history is.
        Grant("gateway", "topic", names.agents, ("Read",)),
        Grant("gateway", "group", names.scheduler_group, ("Describe",)),
        Grant("gateway", "group", names.history_pulse, ("Describe",)),
        Grant("gateway", "topic", names.events, ("Read",)),
        Grant("operator", "topic", f"{names.namespace}.", ("Read", "DescribeConfigs", "Alter"), prefixed=True),
        Grant("operator", "topic", names.commands, ("Write",)),
        Grant("operator", "group", f"{names.namespace}.", ("Describe",), prefixed=True),
    ]


def _to_command(role: Role, names: Names) -> list[Grant]:
    return [
        Grant(role, "topic", names.commands, ("Write",)),
        Grant(role, "topic", names.replies, ("Read",)),
        Grant(role, "group", names.reader_group, ("Describe",)),
    ]

"""The least access that each role needs."""

from dataclasses import dataclass
from typing import Literal

from dueline_topics.names import Names


@dataclass(frozen=True, slots=True)
class Grant:
    """Kafka lets whoever may read or write a resource describe it too."""

    role: Literal["scheduler", "client", "consumer", "operator"]
    resource: Literal["topic", "group", "transactional-id"]
    name: str
    operations: tuple[str, ...]
    prefixed: bool = False


def grants(names: Names) -> list[Grant]:
    publish = ("Write", "DescribeConfigs")
    return [
        Grant("scheduler", "topic", names.commands, ("Read", *publish)),
        Grant("scheduler", "topic", names.changelog, ("Read", *publish)),
        Grant("scheduler", "topic", names.executions(), ("Create", *publish), prefixed=True),
        Grant("scheduler", "topic", names.replies, publish),
        Grant("scheduler", "topic", names.rejected, publish),
        Grant("scheduler", "topic", names.events, publish),
        Grant("scheduler", "group", names.scheduler_group, ("Read",)),
        # The prefix lets an agent fence the one whose partition it takes.
        Grant("scheduler", "transactional-id", names.agent(""), ("Write",), prefixed=True),
        Grant("client", "topic", names.commands, ("Write",)),
        Grant("client", "topic", names.replies, ("Read",)),
        Grant("client", "group", names.reader_group, ("Describe",)),
        Grant("consumer", "topic", names.executions(), ("Read",), prefixed=True),
        Grant("consumer", "group", names.consumer_group(""), ("Read",), prefixed=True),
        Grant("operator", "topic", f"{names.namespace}.", ("Read", "DescribeConfigs"), prefixed=True),
        Grant("operator", "group", f"{names.namespace}.", ("Describe",), prefixed=True),
    ]

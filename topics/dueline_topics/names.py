"""What a namespace calls its topics, groups and transactional ids."""

from dataclasses import dataclass
from typing import Final

DEFAULT_QUEUE: Final = "default"
DEFAULT_TENANT: Final = "default"


@dataclass(frozen=True, slots=True)
class Names:
    """Every name starts with the namespace, so that installations can share a cluster."""

    namespace: str

    @property
    def commands(self) -> str:
        return f"{self.namespace}.commands"

    @property
    def replies(self) -> str:
        return f"{self.namespace}.replies"

    @property
    def rejected(self) -> str:
        return f"{self.namespace}.rejected"

    @property
    def events(self) -> str:
        return f"{self.namespace}.events"

    @property
    def changelog(self) -> str:
        return f"{self.namespace}.changelog"

    def executions(self, queue: str = DEFAULT_QUEUE) -> str:
        topic = f"{self.namespace}.executions"
        return topic if queue == DEFAULT_QUEUE else f"{topic}.{queue}"

    def queue_topics(self, topics: list[str]) -> list[str]:
        """Those of `topics` that carry a queue other than the default one."""
        return sorted(topic for topic in topics if topic.startswith(f"{self.executions()}."))

    @property
    def scheduler_group(self) -> str:
        return f"{self.namespace}.scheduler"

    @property
    def reader_group(self) -> str:
        """For consumers that assign themselves partitions. They must name a group, and never join it."""
        return f"{self.namespace}.readers"

    def consumer_group(self, group: str) -> str:
        return f"{self.namespace}.consumers.{group}"

    def agent(self, agent_id: str) -> str:
        """An agent's transactional id, by which it is known everywhere."""
        return f"{self.namespace}.scheduler.{agent_id}"

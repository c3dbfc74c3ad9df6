"""What a namespace calls its topics, groups and transactional ids."""

import zlib
from dataclasses import dataclass
from typing import Final
from urllib.parse import quote, unquote

DEFAULT_QUEUE: Final = "default"
DEFAULT_TENANT: Final = "default"
WEBHOOKS_QUEUE: Final = "webhooks"
SCRIPTS_QUEUE: Final = "scripts"

# A destination is a queue's name for its executions, that name after OFFERS for its offers, and that name before
# MESSAGES and a topic for its messages to that topic.
OFFERS: Final = "offers."
MESSAGES: Final = ">"
# Due tasks wait in lines. A line is named for its destination, and one that is for a single handler has that after it.
_ASIDE: Final = "#"
HANDLER_FAMILY: Final = ":"
"""A declared name that ends so, such as `django:`, stands for every handler whose name begins with it."""

WORKER_ADDRESS: Final = "dueline-worker/"
"""A `reply_to` that begins so is a Python worker's, and is answered on the topic of grants."""
LANES: Final = 8
"""The topic of grants has this many partitions for each of the command topic's, and a worker reads one of them."""


def lane_of(address: str) -> int:
    return zlib.crc32(address.encode()) % LANES


def grants_partition(number: int, lane: int) -> int:
    return number * LANES + lane


def family_of(handler: str) -> str:
    return handler.partition(HANDLER_FAMILY)[0] + HANDLER_FAMILY


def handlers_line(queue: str, handler: str) -> str:
    return OFFERS + queue + _ASIDE + quote(handler, safe="")


def handler_of_line(line: str) -> str | None:
    return unquote(line.partition(_ASIDE)[2]) if _ASIDE in line else None


def destination_of(line: str) -> str:
    return line.partition(_ASIDE)[0]


def queue_of_destination(destination: str) -> str:
    """It also takes a line."""
    return destination_of(destination).removeprefix(OFFERS).partition(MESSAGES)[0]


def topic_of_messages(destination: str) -> str | None:
    return destination.partition(MESSAGES)[2] or None


@dataclass(frozen=True, slots=True)
class Names:
    """The names of one installation. Each starts with its namespace, so that installations can share a cluster."""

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

    @property
    def grants(self) -> str:
        return f"{self.namespace}.grants"

    @property
    def agents(self) -> str:
        return f"{self.namespace}.agents"

    def size(self, topic: str, partitions: int) -> int:
        """How many partitions the topic needs for so many of the command topic's."""
        return {self.grants: partitions * LANES, self.agents: 1}.get(topic, partitions)

    def executions(self, queue: str = DEFAULT_QUEUE) -> str:
        topic = f"{self.namespace}.executions"
        return topic if queue == DEFAULT_QUEUE else f"{topic}.{queue}"

    def offers(self, queue: str = DEFAULT_QUEUE) -> str:
        return f"{self.namespace}.{OFFERS}{queue}"

    def destination(self, destination: str) -> str:
        """The topic for a destination of executions or offers."""
        return (
            self.offers(destination.removeprefix(OFFERS))
            if destination.startswith(OFFERS)
            else self.executions(destination)
        )

    def queue_of(self, topic: str) -> str | None:
        """The queue whose executions or offers the topic carries, if any."""
        queue = topic.rpartition(".")[2]
        if topic in (self.executions(queue), self.offers(queue)):
            return queue
        return DEFAULT_QUEUE if topic == self.executions() else None

    @property
    def scheduler_group(self) -> str:
        """It has no members. The agents only commit their offsets for it."""
        return f"{self.namespace}.scheduler"

    @property
    def reader_group(self) -> str:
        """For consumers that assign themselves partitions. They must name a group, and never join it."""
        return f"{self.namespace}.readers"

    def consumer_group(self, group: str) -> str:
        return f"{self.namespace}.consumers.{group}"

    def worker_group(self, queue: str) -> str:
        return f"{self.namespace}.workers.{queue}"

    def history_group(self, reading: str) -> str:
        return f"{self.namespace}.history.{reading}"

    @property
    def history_pulse(self) -> str:
        """A group with no members, whose one offset says when history last ran."""
        return self.history_group("pulse")

    def agent(self, agent_id: str) -> str:
        """An agent's transactional id, by which it is known everywhere."""
        return f"{self.namespace}.scheduler.{agent_id}"

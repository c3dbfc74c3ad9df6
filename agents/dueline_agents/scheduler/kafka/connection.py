"""Makes the clients of one membership."""

from dueline._kafka import KafkaClients
from dueline.settings import Settings
from dueline_agents.scheduler.kafka.admin import ConfluentAdmin
from dueline_agents.scheduler.kafka.beacon import ConfluentBeacon
from dueline_agents.scheduler.kafka.offsets import ConfluentOffsets
from dueline_agents.scheduler.kafka.producer import ConfluentTransactions
from dueline_agents.scheduler.kafka.reader import ConfluentChangelogReader, ConfluentReader
from dueline_agents.scheduler.kafka.tick_sender import ConfluentTickSender


class ConfluentKafka:
    """The `Kafka` port."""

    def __init__(self, settings: Settings, agent: str) -> None:
        self.admin = ConfluentAdmin(settings)
        self._names = settings.names
        self._agent = agent
        self._clients = KafkaClients(settings)

    def reader(self, topic: str, fetch_wait_ms: int) -> ConfluentReader:
        return ConfluentReader(self._clients, topic, fetch_wait_ms)

    def changelog_reader(self) -> ConfluentChangelogReader:
        return ConfluentChangelogReader(self._clients, self._names.changelog, fetch_wait_ms=100)

    def beacon(self) -> ConfluentBeacon:
        return ConfluentBeacon(self._clients, self._names.agents)

    def offsets(self) -> ConfluentOffsets:
        return ConfluentOffsets(self._clients, self._names)

    def transactions(self) -> ConfluentTransactions:
        return ConfluentTransactions(self._clients, self._names, self._agent)

    def tick_sender(self) -> ConfluentTickSender:
        return ConfluentTickSender(self._clients, self._names.commands)

"""Three Kafka nodes, and what an operator does to them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewPartitions

from dueline_agents.local.broker import LocalBroker, free_port, new_cluster_id
from dueline_agents.local.jars import fetch, kafka_jars
from tests.chaos.members import Broker
from tests.support.processes import eventually

_NODES = (1, 2, 3)
_REQUEST_S = 5
_PATIENCE_S = 180
_REPLICATED = {
    "offsets.topic.replication.factor": "3",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.num.partitions": "3",
    "transaction.state.log.min.isr": "2",
    "min.insync.replicas": "2",
    "controlled.shutdown.enable": "true",
    # At the default, a broker that is back leads nothing for five minutes, and its next fault would do no harm.
    "leader.imbalance.check.interval.seconds": "5",
}


class Brokers:
    """Each node is both a broker and a controller."""

    def __init__(self, folder, network):
        cluster_id = new_cluster_id()
        hosts = {node: network.add_host() for node in _NODES}
        addresses = {node: f"{hosts[node].address}:{free_port()}" for node in _NODES}
        controllers = {node: f"{hosts[node].address}:{free_port()}" for node in _NODES}
        voters = ",".join(f"{node}@{address}" for node, address in controllers.items())
        self.members = []
        for node in _NODES:
            name = f"broker-{node}"
            properties = _REPLICATED | {
                "node.id": str(node),
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://{addresses[node]},CONTROLLER://{controllers[node]}",
            }
            (folder / name).mkdir()
            self.members.append(Broker(name, hosts[node], LocalBroker(folder / name, None, properties, cluster_id)))
        self.address = ",".join(addresses.values())

    def start(self):
        """All at once, since none is ready before they have a quorum."""
        fetch(kafka_jars())
        with ThreadPoolExecutor(len(self.members)) as pool:
            list(pool.map(Broker.start, self.members))

    def await_health(self):
        """Returns once all replicas are in sync, and each broker leads its share again."""
        self._await(_is_healthy, "healthy partitions")

    def await_absence(self, node):
        """Returns once the controller has dropped it."""
        self._await(lambda admin: node not in admin.list_topics(timeout=_REQUEST_S).brokers, f"no broker {node}")

    def grow(self, topic, count):
        def has_grown(admin):
            if len(admin.list_topics(topic, _REQUEST_S).topics[topic].partitions) < count:
                admin.create_partitions([NewPartitions(topic, count)], request_timeout=_REQUEST_S)[topic].result()
            return True

        self._await(has_grown, f"{count} partitions of {topic}")

    def _await(self, probe, what):
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})

        def has_succeeded():
            with contextlib.suppress(KafkaException):
                return probe(admin)

        eventually(has_succeeded, _PATIENCE_S, what)


def _is_healthy(admin):
    return all(
        len(partition.isrs) == len(_NODES) and partition.leader == partition.replicas[0]
        for topic in admin.list_topics(timeout=_REQUEST_S).topics.values()
        for partition in topic.partitions.values()
    )

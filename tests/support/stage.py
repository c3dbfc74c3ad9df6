"""A namespace of its own on a real broker. It is written to and read with plain Kafka clients."""

import contextlib
import itertools
import json
import sys
import time
import uuid

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from dueline import Client
from dueline.settings import Settings
from dueline_agents.admin.cluster import Cluster
from dueline_agents.admin.provisioning import provision
from dueline_agents.admin.status import read_membership, read_status
from dueline_topics import partition_of
from tests.support.processes import DUELINE, Server, eventually, run_dueline


def now_ms():
    return time.time_ns() // 1_000_000


class Stage(contextlib.ExitStack):
    def __init__(self, brokers, folder):
        super().__init__()
        self.settings = Settings(brokers=brokers, namespace=f"test-{uuid.uuid4().hex[:8]}")
        self.names = self.settings.names
        self.flags = ["--brokers", brokers, "--namespace", self.settings.namespace]
        self.folder = folder
        self.cluster = Cluster(self.settings)
        self.client = self.enter_context(Client(brokers, self.settings.namespace, timeout=120))
        self.agents = []
        self._logs = itertools.count()

    def init(self, partitions=4):
        provision(self.settings, partitions)
        self.producer = self.new_producer(partitioner="murmur2_random")
        return self

    def new_producer(self, **config):
        producer = Producer(
            {"bootstrap.servers": self.settings.brokers, "enable.idempotence": True, "log_level": 0, **config}
        )
        self.callback(producer.purge)
        return producer

    def cli(self, *arguments, **options):
        return run_dueline(*arguments, *self.flags, **options)

    def serve(self, command):
        server = Server(command, self.folder / f"server-{next(self._logs)}.log")
        self.callback(server.kill)
        return server

    def start_agent(self, name="a", *flags, fault=(), wait=True):
        program = [sys.executable, "-m", "tests.support.faulty_agent", *fault] if fault else DUELINE
        agent = self.serve([*program, "scheduler", *self.flags, "--state-dir", self.folder / name, *flags])
        self.agents.append(agent)
        return agent.await_log("Running") if wait else agent

    def start_worker(self, *flags, app="tests.support.handlers:app"):
        worker = self.serve([*DUELINE, "worker", app, *self.flags, *flags])
        self.agents.append(worker)
        return worker.await_log("Worker")

    def events(self, kind):
        return [event for array in self.values(self.names.events) for event in array if event["type"] == kind]

    def write(self, commands, producer=None):
        producer = self.producer if producer is None else producer
        for command in commands:
            producer.produce(self.names.commands, json.dumps(command), command.get("task_id"))
        assert producer.flush(60) == 0

    def schedule_many(self, count, *, prefix="t", start_ms=0, span_ms=0, **fields):
        """Tasks that fall due evenly over the span. Returns their ids."""
        start_ms += now_ms()
        ids = [f"{prefix}{number}" for number in range(count)]
        self.write(
            {"type": "schedule", "task_id": task_id, "execute_at": start_ms + span_ms * number // count, **fields}
            for number, task_id in enumerate(ids)
        )
        return ids

    def settle(self):
        """Returns once every partition has applied all that was written to it."""
        count = self.cluster.partition_count()
        probes = {partition_of(f"probe{number}", count): f"probe{number}" for number in range(200)}
        self.client.submit({"type": "get", "task_id": task_id} for task_id in probes.values())

    def await_owners(self, count):
        """Returns once so many agents have even shares, and their standbys are ready."""

        def are_settled():
            status = read_membership(self.settings)
            shares = [len(each.partitions) for each in status.agents]
            is_even = len(shares) == count and max(shares) - min(shares) <= 1 and sum(shares) == len(status.partitions)
            return is_even and not status.warnings

        eventually(are_settled, what=f"{count} agents sharing the partitions", pause_s=0.3)
        self.settle()

    def await_workers(self, count):
        """Returns once every partition has credit from so many."""

        def are_heard():
            status = read_status(self.settings)
            return len({each.name for each in status.workers if len(each.partitions) == status.layout}) == count

        eventually(are_heard, what=f"{count} workers", pause_s=0.3)

    def messages(self, topic, isolation="read_committed"):
        """All that the topic holds now, in order within each partition."""
        config = {"bootstrap.servers": self.settings.brokers, "group.id": "test", "isolation.level": isolation}
        with Consumer(config | {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "log_level": 0}) as consumer:
            unread = set(consumer.list_topics(topic, 30).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            messages = []
            while unread:
                message = consumer.poll(30)
                assert message is not None, f"partitions {unread} of {topic} have no end"
                if message.error():
                    unread.discard(message.partition())
                else:
                    messages.append(message)
        return messages

    def values(self, topic):
        return [json.loads(message.value()) for message in self.messages(topic)]

    def await_executions(self, count, queue="default"):
        topic = self.names.executions(queue)
        eventually(
            lambda: self.cluster.describe(topic) and len(self.messages(topic)) >= count,
            timeout_s=90,
            pause_s=0.4,
            what=lambda: f"{count} executions; the agents said:\n" + "\n".join(agent.log for agent in self.agents),
        )
        self.settle()
        return self.values(topic)

    def assert_each_fired_once(self, ids):
        """Nothing is lost, doubled or early. The record's own timestamp is a witness beside the agent's word."""
        self.await_executions(len(ids))
        self.settle()
        fired = [(json.loads(each.value()), each.timestamp()[1]) for each in self.messages(self.names.executions())]
        assert sorted(execution["task_id"] for execution, _ in fired) == sorted(ids)
        assert len({execution["run_id"] for execution, _ in fired}) == len(ids)
        assert [each for each, sent_ms in fired if min(sent_ms, each["dispatched_at"]) < each["execute_at"]] == []

    def configure(self, topic, **settings):
        entries = [
            ConfigEntry(name.replace("_", "."), str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.cluster.admin.incremental_alter_configs([resource])[resource].result()
        eventually(lambda: {(each.name, each.value) for each in entries} <= self.cluster.describe(topic).config.items())

    def delete_topic(self, topic):
        self.cluster.admin.delete_topics([topic])[topic].result()
        eventually(lambda: self.cluster.describe(topic) is None)

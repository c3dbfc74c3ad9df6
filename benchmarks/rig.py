"""A namespace with its agents, and the plain Kafka producer and consumer that load it."""

import contextlib
import itertools
import os
import statistics
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
from confluent_kafka import Consumer, Producer
from msgspec import json

from dueline import Client, Execution
from dueline._kafka import at_end
from dueline.settings import Settings
from dueline_agents.admin import live_agents
from dueline_agents.admin.cluster import Cluster
from dueline_agents.admin.overview import Inspector
from dueline_agents.admin.provisioning import provision
from dueline_topics import partition_of
from dueline_topics.messages import SERIAL
from tests.support.processes import DUELINE, Server, eventually

PARTITIONS = 4
DAY_MS = 86_400_000

_decode = json.Decoder(Execution).decode


def now_ms():
    return time.time() * 1000


def after_intake_ms(count, rate=8_000):
    """A time by which even a slow host has taken that many commands."""
    return int(now_ms() + 2_000 + count / rate * 1000)


def schedule_command(execute_at, **fields):
    """A random id of 32 characters, and a random payload that takes 100 bytes as JSON."""
    text = os.urandom(65).hex()
    if execute_at is not None:
        fields["execute_at"] = int(execute_at)
    return {"type": "schedule", "task_id": text[:32], "payload": text[32:], **fields}


def records(commands):
    return ((json.encode(command), command["task_id"]) for command in commands)


class Rig(contextlib.ExitStack):
    def __init__(self, brokers, folder, broker=None, partitions=PARTITIONS):
        """`broker` is the `ProxiedBroker` at that address, for the scenarios that need its process or its proxy."""
        super().__init__()
        self.broker = broker
        self.serials = None
        """If set, each command that is produced gets the next."""
        self.settings = Settings(brokers=brokers, namespace=f"bench-{uuid.uuid4().hex[:8]}")
        self.folder = folder / self.settings.namespace
        self.folder.mkdir()
        self._numbers = itertools.count()
        self._partitions = partitions
        provision(self.settings, partitions)
        self.cluster = Cluster(self.settings)
        self.callback(self.cluster.delete_namespace)
        self.client = self.enter_context(Client(brokers, self.settings.namespace, timeout=300))
        self._topic = self.settings.names.commands
        self._producer = Producer(
            {
                "bootstrap.servers": brokers,
                "partitioner": "murmur2_random",
                "linger.ms": 20,
                "topic.metadata.refresh.interval.ms": 5_000,
            }
        )
        self.callback(self._producer.close)

    def another(self, partitions):
        """A second namespace on the same broker, which ends with this one."""
        return self.enter_context(Rig(self.settings.brokers, self.folder.parent, self.broker, partitions))

    def command(self, *words, is_far=False):
        brokers = self.broker.proxy.address if is_far else self.settings.brokers
        return [*DUELINE, *words, "--brokers", brokers, "--namespace", self.settings.namespace]

    def serve(self, name, command):
        server = Server(command, self.folder / f"{name}.log")
        self.callback(server.kill)
        return server

    def launch_agent(self, name=None, *flags, is_far=False):
        log = f"agent-{next(self._numbers)}"
        command = self.command("scheduler", "--state-dir", self.folder / (name or log), *flags, is_far=is_far)
        return self.serve(log, command)

    def start_agent(self, *words, is_far=False):
        return self.launch_agent(*words, is_far=is_far).await_log("Running")

    def launch_worker(self, *flags, is_far=False):
        command = self.command("worker", "benchmarks.handlers:app", *flags, is_far=is_far)
        return self.serve(f"worker-{next(self._numbers)}", command)

    def start_worker(self, *flags, is_far=False):
        """Returns once it has run a task."""
        worker = self.launch_worker(*flags, is_far=is_far)
        self.run("empty")
        return worker

    def run(self, handler, **options):
        """Schedules one task, and returns it once it has ended."""
        reply = self.client.schedule(uuid.uuid4().hex, handler=handler, **options)
        return self.client.wait(reply.task_id, timeout=300, tenant=options.get("tenant"))

    def partitions_of(self, agent, agents):
        """Once that many agents have equal shares."""

        def held():
            members = live_agents(self.settings)
            if [len(each.holds) for each in members] == [PARTITIONS // agents] * agents:
                return next(set(each.holds) for each in members if f"Agent {each.agent}" in agent.log)
            return None

        return eventually(held)

    def grow_outputs(self, partitions):
        """As `dueline scale` does before it grows the command topic."""
        for topic in self.cluster.smaller_than(partitions):
            self.cluster.grow(topic, partitions)

    def begin_with(self, partitions):
        """Call it before any agent has started."""
        self.grow_outputs(partitions)
        self.cluster.grow(self._topic, partitions)
        self._partitions = partitions
        eventually(lambda: len(self._producer.list_topics(self._topic).topics[self._topic].partitions) == partitions)

    def rows(self):
        with Inspector(self.settings) as inspector:
            return sum(each.tasks for each in inspector.overview(range(self._partitions)).reports.values())

    def folder_bytes(self, name):
        return sum(file.stat().st_size for file in (self.folder / name).rglob("*.sst"))

    def kafka_bytes(self):
        return sum(file.stat().st_size for file in self.folder.parent.glob(f"data/{self.settings.namespace}.*/*.log"))

    def send(self, count, execute_at, partitions=None, **fields):
        commands = (schedule_command(execute_at, **fields) for _ in itertools.count())
        if partitions:
            commands = (each for each in commands if partition_of(each["task_id"], PARTITIONS) in partitions)
        self.produce(itertools.islice(commands, count))

    def produce(self, commands):
        self.produce_records(records(commands))

    def produce_records(self, values_and_keys):
        produce, topic, serials = self._producer.produce, self._topic, self.serials
        for number, (value, key) in enumerate(values_and_keys):
            if serials:
                produce(topic, value, key, headers={SERIAL: next(serials)})
            else:
                produce(topic, value, key)
            if not number % 1_000:
                self._producer.poll(0)
                while len(self._producer) > 50_000:
                    self._producer.poll(0.01)

    def await_applied(self, partitions=None):
        """A reply from every partition shows that all that was sent before has been applied."""
        assert self._producer.flush(60) == 0
        probes = {partition_of(f"probe-{n}", self._partitions): f"probe-{n}" for n in range(2_000)}
        self.client.submit({"type": "get", "task_id": probes[number]} for number in partitions or probes)

    def last_on_each_partition(self):
        """Schedules a task on each, behind all that was sent. Returns their ids."""
        ids = {partition_of(f"last-{n}", PARTITIONS): f"last-{n}" for n in range(100)}.values()
        assert all(self.client.submit({"type": "schedule", "task_id": each, "delay_ms": DAY_MS} for each in ids))
        return list(ids)

    def open_consumer(self, topic=None):
        """It reads from the topic's present end."""
        consumer = Consumer(
            {
                "bootstrap.servers": self.settings.brokers,
                "group.id": "bench",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "fetch.queue.backoff.ms": 10,
            }
        )
        self.callback(consumer.close)
        topic = topic or self.settings.names.executions()
        consumer.assign(at_end(consumer, topic, range(self.cluster.describe(topic).partitions)))
        return consumer

    def arrivals(self):
        return Arrivals(self.open_consumer())


class Arrivals:
    """Decodes each execution, notes how late it came, and insists that none is early or comes twice."""

    def __init__(self, consumer):
        self._consumer = consumer
        self._seen = set()
        self.lateness_ms = []

    def read(self, timeout_s):
        if (first := self._consumer.poll(timeout_s)) is None:
            return
        executions = [_decode(message.value()) for message in (first, *self._consumer.consume(5_000, 0))]
        arrived_ms = now_ms()
        self._seen.update(execution.run_id for execution in executions)
        self.lateness_ms += [arrived_ms - execution.execute_at for execution in executions]

    def await_all(self, count, timeout_s=600):
        deadline = time.monotonic() + timeout_s
        while len(self.lateness_ms) < count:
            assert time.monotonic() < deadline, f"only {len(self.lateness_ms)} of {count} tasks arrived"
            self.read(0.1)
        self._consumer.unassign()  # Or it would go on fetching, at the cost of whatever is measured next.
        assert len(self._seen) == len(self.lateness_ms) == count, "a task came twice"
        assert min(self.lateness_ms) >= 0, "a task came early"
        return self.lateness_ms


def steady(rig, rate, is_over, **options):
    """Schedules `rate` tasks a second, each due 2 s later, until `is_over(seconds)`. Returns their lateness."""
    arrivals = rig.arrivals()
    started, sent = time.monotonic(), 0
    while not is_over(seconds := time.monotonic() - started):
        owed = int(seconds * rate) - sent
        rig.send(owed, now_ms() + 2_000, **options)
        sent += owed
        arrivals.read(0.002)
    return arrivals.await_all(sent)


def beside_steady_load(rig, work, rate=1_000, **options):
    """Returns what `work` does, and the lateness of the tasks that were scheduled meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        lateness_ms = steady(rig, rate, lambda _: working.done(), **options)
    return working.result(), lateness_ms


def resident_mib(server):
    process = psutil.Process(server.pid)
    return sum(each.memory_info().rss for each in (process, *process.children())) / 2**20


def spread(lateness_ms):
    percentiles = statistics.quantiles(lateness_ms, n=100)
    return {"p50, ms": percentiles[49], "p99, ms": percentiles[98], "worst, ms": max(lateness_ms)}

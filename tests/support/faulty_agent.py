"""`python -m tests.support.faulty_agent POINT SIGNAL scheduler ...`

A real agent that sends itself a signal, once, at a chosen point of a transaction that emits executions. With
INTRUSION for the signal, a stranger's row lands in the changelog instead. `messages STALE` dates tasks' messages
1970. `clock AHEAD` puts the agent's clock two hours ahead, also for the records that librdkafka would date. `fencing
NEVER` fences no agent, so that only the changelog's offsets can stop a former owner. `reading_rows LATER` reads no
changelog until it gets SIGUSR1.
"""

import contextlib
import os
import signal
import sys
import time

from confluent_kafka import KafkaException, Producer

from dueline_agents.cli import main
from dueline_agents.scheduler.kafka import admin, producer, reader

_, point, signal_name, *arguments = sys.argv
emitting_transactions = 0


def reach(here):
    global point
    if here == point and emitting_transactions >= 2:
        point = None
        print("Fault", file=sys.stderr, flush=True)
        if signal_name == "INTRUSION":
            intrude()
        else:
            os.kill(os.getpid(), signal.Signals[signal_name])


class FaultyProducer:
    def __init__(self, producer):
        self._producer = producer
        self._emits = False

    def __getattr__(self, name):
        return getattr(self._producer, name)

    def begin_transaction(self):
        self._emits = False
        self._producer.begin_transaction()

    def produce(self, topic, *arguments, **keywords):
        global emitting_transactions
        if topic.endswith(".executions") and not self._emits:
            self._emits = True
            emitting_transactions += 1
            reach("before_sending")
        if point == "messages" and topic.startswith("shop-"):
            keywords["timestamp"] = 1
        if point == "clock":
            keywords.setdefault("timestamp", time.time_ns() // 1_000_000)
        self._producer.produce(topic, *arguments, **keywords)

    def flush(self, timeout):
        left = self._producer.flush(timeout)
        reach("before_the_fence")
        return left

    def commit_transaction(self, timeout):
        reach("before_the_commit")
        if point == "inside_the_commit":
            with contextlib.suppress(KafkaException):  # The request is on its way, and its outcome unknown.
                self._producer.commit_transaction(0.001)
                return reach("inside_the_commit")
            reach("inside_the_commit")
        self._producer.commit_transaction(timeout)
        return reach("after_the_commit")


def intrude():
    brokers, namespace = (arguments[arguments.index(flag) + 1] for flag in ("--brokers", "--namespace"))
    with Producer({"bootstrap.servers": brokers}) as stranger:
        for number in stranger.list_topics(topic := f"{namespace}.changelog").topics[topic].partitions:
            stranger.produce(topic, None, "tdefault/stranger", number)


def read_no_rows_until_signaled():
    reading, reader.ConfluentChangelogReader.read = reader.ConfluentChangelogReader.read, lambda *_: []
    signal.signal(signal.SIGUSR1, lambda *_: setattr(reader.ConfluentChangelogReader, "read", reading))


real_producer = producer.transactional_producer
producer.transactional_producer = lambda *arguments: FaultyProducer(real_producer(*arguments))
if point == "clock":
    time.time_ns = lambda real_ns=time.time_ns: real_ns() + 2 * 3_600 * 10**9
if point == "fencing":
    admin.ConfluentProbe.fence = lambda *_: None
if point == "reading_rows":
    read_no_rows_until_signaled()
main(arguments)

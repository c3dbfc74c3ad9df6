import asyncio
import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from dueline import AsyncClient, Client, ConfigError, NoAnswer
from dueline._kafka import KafkaClients
from dueline._kafka.consuming import at_end
from dueline.client import session
from dueline.client.bulk import send_paced
from dueline.client.link import Link, block_on
from dueline_topics import Schedule

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Awaited:
    """An AsyncClient that the same tests can call."""

    def __init__(self, *arguments, **settings):
        self._client, self._runner = AsyncClient(*arguments, **settings), asyncio.Runner()

    def __getattr__(self, name):
        return lambda *arguments, **keywords: self._runner.run(getattr(self._client, name)(*arguments, **keywords))

    def executions(self, *arguments, **keywords):
        executions = self._client.executions(*arguments, **keywords)
        try:
            while execution := self._runner.get_loop().run_until_complete(anext(executions, None)):
                yield execution
        finally:
            self._runner.get_loop().run_until_complete(executions.aclose())


@pytest.fixture(params=[Client, Awaited], ids=["Client", "AsyncClient"])
def connect(request, stage):
    def connect(**settings):
        client = request.param(stage.settings.brokers, stage.settings.namespace, **settings)
        stage.callback(client.close)
        return client

    return connect


def test_a_tasks_life(stage, connect):
    stage.init().start_agent()
    client, when = connect(), datetime(2100, 1, 1, 0, 0, 0, 1, UTC)
    scheduled = client.schedule("a", priority=1, execute_at=when, payload={"booking": 7})
    assert (bool(scheduled), scheduled.state, scheduled.execute_at) == (True, "pending", 4_102_444_800_001)
    assert client.schedule("a").code == "already_exists"
    assert client.get("a", tenant="acme") is None
    assert client.cancel("a", tenant="acme").code == "not_found"
    task = client.get("a")
    assert (task.payload, task.priority, task.run_id) == ({"booking": 7}, 1, scheduled.run_id)
    with pytest.raises(TimeoutError, match="still pending"):
        client.wait("a", timeout=0.1)
    assert client.reschedule("a", delay=timedelta(milliseconds=200))
    assert client.wait("a", timeout=30).state == "emitted"
    assert client.cancel("a").code == "already_finished"
    assert client.wait("unknown") is None


def test_commands_that_are_stored_twice_are_applied_once_also_by_a_new_owner(stage):
    agent, client = stage.init().start_agent(), stage.client
    client.schedule("once", wait=False, traceparent=TRACEPARENT)
    client.submit([{"type": "schedule", "task_id": "yearly", "cron": "0 0 1 1 *"}])
    client.trigger("yearly")
    stage.await_executions(2)
    sent = [each for each in stage.messages(stage.names.commands) if each.key() in (b"once", b"yearly")]
    agent.kill()
    for each in sent:
        stage.producer.produce(each.topic(), each.value(), each.key(), headers=each.headers())
    assert (len(sent), stage.producer.flush(60)) == (3, 0)
    stage.start_agent("empty folder")
    client.schedule("last", delay=0.5)
    stage.await_executions(3)
    assert sorted(each["task_id"] for each in stage.values(stage.names.executions())) == ["last", "once", "yearly"]
    assert stage.values(stage.names.rejected) == []


def test_submit_answers_each_command_in_order(stage, connect):
    stage.init().start_agent()
    commands = [
        {"type": "schedule", "task_id": f"t{n % 7_000}", "delay_ms": 10**9, "command_id": f"c{n}"} for n in range(8_000)
    ]
    replies = connect().submit(iter(commands))
    assert [(reply.command_id, reply.ok) for reply in replies] == [(f"c{n}", n < 7_000) for n in range(8_000)]


def test_with_no_agent_commands_are_stored_and_take_effect_later(stage, connect):
    stage.init()
    client = connect(timeout=2)
    assert client.schedule("unasked", wait=False).state is None
    with pytest.raises(NoAnswer, match="is `dueline scheduler` running"):
        client.schedule("asked")
    ids = [f"t{number}" for number in range(7_000)]
    with pytest.raises(NoAnswer, match="7,000 of 7,000") as raised:
        client.submit({"type": "schedule", "task_id": task_id} for task_id in ids)
    assert raised.value.replies == [None] * 7_000
    stage.start_agent()
    stage.assert_each_fired_once(["unasked", "asked", *ids])


def test_with_no_topics_a_client_says_so_and_works_once_they_exist(stage, connect):
    client = connect()
    with pytest.raises(ConfigError, match="run `dueline init`"):
        client.get("a")
    stage.init().start_agent()
    assert client.get("a") is None


def test_a_client_finds_the_ends_of_all_partitions_with_one_request(stage, capfd):
    stage.init(partitions=8).start_agent()
    stage.settle()  # Every partition has its leader by now, so no request is repeated.
    capfd.readouterr()
    with Client(stage.settings.brokers, stage.settings.namespace, kafka={"debug": "protocol"}) as client:
        assert client.schedule("a")
    assert capfd.readouterr().err.count("Sent ListOffsetsRequest") == 1


def test_a_reader_starts_after_what_is_committed_and_before_an_open_transaction(stage):
    topic = stage.init(partitions=3).names.replies
    for partition in (0, 0, 1):
        stage.producer.produce(topic, b"[]", partition=partition)
    assert stage.producer.flush(60) == 0
    unfinished = stage.new_producer(**{"transactional.id": topic})
    unfinished.init_transactions(60)
    unfinished.begin_transaction()
    unfinished.produce(topic, b"[]", partition=1)
    assert unfinished.flush(60) == 0
    with contextlib.closing(KafkaClients(stage.settings).consumer({})) as consumer:
        assert [(each.partition, each.offset) for each in at_end(consumer, topic, range(3))] == [(0, 2), (1, 1), (2, 0)]
    unfinished.abort_transaction(60)


def test_executions_commits_what_the_loop_has_passed(stage, connect):
    stage.init(partitions=1).start_agent()
    client = connect()
    for task_id in "abc":
        client.schedule(task_id, payload=[task_id], queue="mail", traceparent=TRACEPARENT)
    with contextlib.closing(client.executions("mailer", queue="mail")) as executions:
        first, _ = next(executions), next(executions)
    assert (first.task_id, first.payload, first.traceparent) == ("a", ["a"], TRACEPARENT)
    assert [each.task_id for each in client.executions("mailer", queue="mail", idle_timeout=0)] == ["b", "c"]


def test_executions_says_when_its_group_has_no_offset(stage, caplog):
    def read():
        caplog.clear()
        ids = [each.task_id for each in stage.client.executions("mailer", idle_timeout=0)]
        return ids, "has no offset in partitions 0" in caplog.text

    stage.init(partitions=1).start_agent()
    stage.client.schedule("a")
    assert read() == (["a"], True)
    stage.client.schedule("b")
    assert read() == (["b"], False)
    [deleted] = stage.cluster.admin.delete_consumer_groups([stage.names.consumer_group("mailer")]).values()
    deleted.result()
    assert read() == (["a", "b"], True)


def test_a_long_submit_with_no_agent_keeps_its_connection(stage, monkeypatch):
    def commands():
        for number in range(8_000):
            if number == 7_000:
                time.sleep(2)  # Its earlier calls end meanwhile, and the connection has nothing to wait for.
            yield Schedule(f"t{number}")

    monkeypatch.setattr(session, "_LINGER_S", 0)
    link = Link(replace(stage.init().settings, timeout=timedelta(milliseconds=200)))
    stage.callback(link.close)
    with pytest.raises(NoAnswer, match="8,000 of 8,000"):
        block_on(send_paced(link, commands(), 8_000, list))
    assert len(stage.messages(stage.names.commands)) == 8_000


def test_closing_a_client_ends_its_loops(stage):
    stage.init().start_agent()
    executions = stage.client.executions("mailer")
    assert stage.client.schedule("a")
    assert next(executions).task_id == "a"
    with ThreadPoolExecutor(1) as pool:
        rest = pool.submit(list, executions)
        stage.client.close()
        assert rest.result(30) == []


def test_one_client_serves_many_threads(stage):
    stage.init().start_agent()
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda n: stage.client.schedule(f"t{n // 2}", delay=3_600), range(400)))
    assert sorted(reply.task_id for reply in replies if reply) == sorted(f"t{n}" for n in range(200))


def test_canceling_one_async_call_disturbs_no_other(stage):
    stage.init().start_agent()

    async def race():
        async with AsyncClient(stage.settings.brokers, stage.settings.namespace) as client:
            calls = [asyncio.create_task(client.schedule(f"t{n}")) for n in range(200)]
            await asyncio.sleep(0)
            calls[0].cancel()
            return await asyncio.gather(*calls[1:])

    assert all(asyncio.run(race()))


FORKING = """
import os, sys
from dueline import Client

client = Client(*sys.argv[1:])
assert client.schedule("parent")
if os.fork() == 0:
    assert client.schedule("child")
    sys.exit(0)
assert os.wait()[1] == 0
assert client.schedule("parent again")
"""


def test_a_client_survives_a_fork_and_lets_both_processes_exit(stage):
    stage.init().start_agent()
    program = [sys.executable, "-c", FORKING, stage.settings.brokers, stage.settings.namespace]
    ended = subprocess.run(program, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, "")
    stage.assert_each_fired_once(["parent", "child", "parent again"])


def test_a_client_for_the_manual_clock_takes_small_times(stage):
    stage.init(partitions=1).start_agent("a", "--clock", "manual")
    with Client(stage.settings.brokers, stage.settings.namespace, clock="manual") as client:
        assert client.schedule("early", execute_at=100)
        assert client.schedule("late", execute_at=101)
        assert all(client.submit([{"type": "poll", "current_time": 100, "max_tasks": 5}]))
    assert [each["task_id"] for each in stage.values(stage.names.executions())] == ["early"]

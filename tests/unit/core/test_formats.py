"""What a release stored must open in every later one. Never change a file in tests/formats: add another."""

import json

import msgspec
import pytest

from dueline import ConfigError
from dueline.core import Budget, Replica, read_checkpoint
from dueline.core.state import NewerFormat
from dueline.core.state.table import MemoryTable
from dueline.settings import Settings
from dueline_agents.scheduler.storage.folder import StateFolder
from dueline_topics import Finish
from tests.support import ROOT
from tests.support.core_tester import HOUR, MINUTE, CoreTester, T
from tests.support.credit_tester import CreditTester


def stored(name):
    entries = json.loads((ROOT / "tests/formats" / name).read_text())
    return {bytes.fromhex(key): bytes.fromhex(value) for key, value in entries.items()}


def opened(source):
    table = MemoryTable()
    (Replica(table, Budget()).replay if source.startswith("changelog") else table.write)(stored(source))
    return table


@pytest.mark.parametrize("source", ["changelog-2.json", "store-2.json"])
def test_format_2_opens_whole(source):
    core = CreditTester(opened(source), allow_topics=["*"])
    states = {name: name for name in ("running", "succeeded", "failed", "paused")}
    states |= {"suspect": "retry_wait", "offered": "dispatched", "message": "pending"}
    tasks = {task_id: core.task(task_id) for task_id in states}
    assert {task_id: task["state"] for task_id, task in tasks.items()} == states
    assert (tasks["failed"]["last_error"], tasks["failed"]["payload"]) == ("boom", "x" * 600)
    assert (tasks["succeeded"]["result"], tasks["paused"]["timezone"]) == ([1], "Europe/Berlin")
    assert (core.task("often")["payload"], core.task("often")["open_runs"][0]["state"]) == ("y" * 600, "dispatched")
    assert core.ask("schedule", "größe", tenant="acme", idempotency_key="k")["error"]["code"] == "idempotency_conflict"
    core.tick(T)
    assert [each["task_id"] for each in core.tick(T + MINUTE).events if each["type"] == "reaped"] == ["running"]
    granted = {each.task_id: each for each in core.give(9, at=T + MINUTE + 1_000).granted()}
    assert {task_id: (each.attempt, each.is_suspect) for task_id, each in granted.items()} == {
        "offered": (1, False),
        "running": (2, False),
        "suspect": (2, True),
    }
    assert json.loads(bytes(granted["suspect"].payload)) == "x" * 600
    fired = {each["task_id"]: each for each in core.tick(T + HOUR + 1).executions}
    assert (fired["größe"]["payload"], fired["message"]["target"]["topic"]) == ({"booking": 7}, "orders")


def test_format_2_opens_with_its_limits_followers_and_further_runs():
    core = CreditTester(opened("changelog-2-ties.json"), hears_itself=True)
    assert [core.task(name)["waiting_for"] for name in ("in line", "follower", "early")] == ["limit", "tasks", "tasks"]
    core.tick(T)
    holder = core.task("holder")
    ended = Finish("holder", holder["run_id"], "r1", "succeeded", msgspec.Raw(b"2"))
    granted = {each.task_id: each for each in core.give(9, ended).granted()}
    assert (sorted(granted), bytes(granted["holder"].payload)) == (["follower", "holder", "in line"], b'"again"')
    assert {name: bytes(each) for name, each in granted["follower"].page.results.items()} == {
        "done": b"1",
        "holder": b"2",
    }
    core.send("schedule", "to come", limits=[{"key": "partner", "rate": 1, "per_ms": MINUTE}], at=T + 1)
    assert (core.tick(T + MINUTE - 1).ids, core.tick(T + MINUTE).ids) == ([], ["to come", "early"])


def test_format_2_opens_with_its_serials():
    core = CoreTester(opened("changelog-2-serials.json"))

    def is_copy(number):
        core.append({"type": "tick"}, serial=b"0123456789abcdef:%d" % number)
        return core.run().copies

    assert list(filter(is_copy, range(1_100))) == [0, 9, 1_030]


@pytest.mark.parametrize("source", ["changelog-1.json", "store-1.json"])
def test_format_1_opens_whole(source):
    core = CoreTester(table := opened(source), allow_topics=["*"])
    states = ["canceled", "running", "failed", "retry_wait", "succeeded", "pending", "paused"]
    tasks = {task_id: core.ask("get", task_id)["task"] for task_id in ("done", *states)}
    assert [task["state"] for task in tasks.values()] == ["emitted", *states]
    assert (tasks["failed"]["last_error"], tasks["succeeded"]["result"]) == ("boom", [1])
    assert tasks["pending"]["waiting_for"] == "resume"
    assert core.ask("schedule", "canceled", idempotency_key="refused")["error"]["code"] == "already_exists"
    fields = {"tenant": "acme", "queue": "mail", "priority": -5, "execute_at": T + HOUR, "payload": {"booking": 7}}
    repeat = core.ask("schedule", "größe", **fields, start_within_ms=60_000, idempotency_key="k")
    run = {"task_id": "größe", "dispatched_at": T + HOUR, "run_id": repeat["run_id"]}
    assert core.tick(T + HOUR).executions == [fields | run]
    assert table.get(b"tdefault/done") is None
    assert (tasks["paused"]["cron"], tasks["paused"]["timezone"]) == ("30 2 * * *", "Europe/Berlin")
    often = core.ask("get", "often", T + HOUR)["task"]
    assert (often["runs"], often["skipped"], often["open_runs"][0]["state"]) == (1, 10, "running")
    assert sorted((each["target"] for each in core.tick(T + HOUR + 1).executions), key=str) == [
        {"type": "message", "topic": "orders", "key": "k", "headers": {"a": "b"}},
        {"type": "script", "name": "backup", "args": ["a"]},
        {"type": "webhook", "url": "https://shop.test/", "method": "PUT", "headers": {"X": "1"}},
    ]


def test_format_1_opens_in_the_middle_of_a_resize():
    table = MemoryTable()
    Replica(table, Budget()).replay(stored("resizing-1.json"))
    core = CoreTester(table, number=1)
    core.append(b'{"type":"pulled","sender":0,"claim":[2,1,0],"done":true}', key=b"topic")
    assert [(reply["command_id"], reply["ok"]) for reply in core.run().replies] == [("parked", True)]


def test_a_newer_changelog_is_refused():
    newer, table = msgspec.msgpack.encode([99, "anything"]), MemoryTable()
    with pytest.raises(NewerFormat, match="the changelog has format 99"):
        Replica(table, Budget()).replay({b"tdefault/a": newer})
    Replica(table, Budget()).replay({b"c": newer})
    with pytest.raises(NewerFormat, match="upgrade dueline"):
        read_checkpoint(table)


def test_a_state_folder_keeps_its_id_admits_one_agent_and_refuses_a_newer_format(tmp_path):
    (tmp_path / "agent.json").write_text('{"format":1,"agent_id":"0123456789ab"}')
    folder = StateFolder(tmp_path, Settings())
    assert folder.agent_id == "0123456789ab"
    with pytest.raises(ConfigError, match="another agent is using"):
        StateFolder(tmp_path, Settings())
    folder.close()
    (tmp_path / "agent.json").write_text('{"format":99}')
    with pytest.raises(NewerFormat, match="has format 99"):
        StateFolder(tmp_path, Settings())

"""What standbys do on real Kafka, and what an operator sees of them."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest
from confluent_kafka import Consumer

from dueline_agents.admin import live_agents
from tests.support.processes import eventually

DAY_MS = 86_400_000


def status_of(stage):
    return json.loads(stage.cli("status", "--json").stdout)


def test_a_standby_takes_over_with_what_it_has_already_read(stage):
    first = stage.init(partitions=1).start_agent("a")
    waiting = stage.schedule_many(30_000, prefix="waiting", start_ms=DAY_MS)
    stage.settle()
    second = stage.start_agent("b", wait=False).await_log("Standing by for partition 0")
    standby = {"agent": re.search(r"Agent (\S+)", second.log)[1], "lag": 0, "is_warm": True}
    eventually(lambda: status_of(stage)["partitions"][0]["standbys"] == [standby])
    assert re.search(rf"Standby +Partition +Lag +Ready\n{standby['agent']} +0 +\d+ +yes", stage.cli("status").stdout)

    assert all(stage.client.submit({"type": "cancel", "task_id": task_id} for task_id in waiting[::2]))
    first.kill()
    stage.write({"type": "reschedule", "task_id": task_id, "delay_ms": 0} for task_id in waiting[:200])
    stage.assert_each_fired_once(waiting[1:200:2])
    assert status_of(stage)["queues"][0]["waiting"] == 14_900
    assert re.search(r"Taking over partition 0: the agent \S+ has fallen silent", second.log)


def test_a_clean_stop_soon_after_a_death_is_not_logged_as_a_failover(stage):
    first = stage.init(partitions=1).start_agent("a")
    second = stage.start_agent("b", wait=False).await_log("Standing by for partition 0")
    first.kill()
    second.await_log("Running partition 0")
    third = stage.start_agent("c", wait=False).await_log("Standing by")
    assert "Standing by for partition 0" in third.log, "it was ready before it knew that the first had died"
    eventually(lambda: sorted(each.warm for each in live_agents(stage.settings)) == [[], [0]])
    second.stop()
    third.await_log("Running partition 0")
    assert ("Taking over" in second.log, "Taking over" in third.log) == (True, False)


def test_an_agent_on_a_copy_of_anothers_folder_takes_a_new_id(stage):
    first = stage.init(partitions=2).start_agent("a")
    (stage.folder / "b").mkdir()
    shutil.copy(stage.folder / "a" / "agent.json", stage.folder / "b")
    second = stage.start_agent("b", wait=False)
    due = stage.schedule_many(200)
    eventually(lambda: "one's state folder is a copy" in first.log + second.log)
    stage.await_owners(2)
    stage.assert_each_fired_once(due)
    assert len({(stage.folder / each / "agent.json").read_text() for each in "ab"}) == 2


def test_an_agent_that_joins_is_given_nothing_until_it_has_caught_up(stage):
    first = stage.init(partitions=2).start_agent("a")
    stage.schedule_many(40_000, prefix="waiting", start_ms=DAY_MS)
    stage.settle()
    second = stage.start_agent("b", fault=["reading_rows", "LATER"], wait=False)
    eventually(lambda: [len(each.follows) for each in live_agents(stage.settings) if not each.holds] == [2])
    stage.assert_each_fired_once(stage.schedule_many(50))
    status = stage.cli("status")
    assert (status.returncode, "Warning: no standby is ready for partitions 0, 1" in status.stderr) == (0, True)
    assert "Handed over" not in first.log
    second.signal(signal.SIGUSR1)
    stage.await_owners(2)
    assert stage.cli("status").stderr == ""


def test_without_standbys_an_agent_follows_only_what_it_is_to_run(stage):
    Path("dueline.toml").write_text("standbys = 0")
    stage.init().start_agent("a")
    stage.start_agent("b")
    stage.await_owners(2)
    eventually(lambda: [each.follows for each in live_agents(stage.settings)] == [[], []])


def test_the_scheduler_group_shows_the_commands_lag(stage):
    agent = stage.init(partitions=1).start_agent()
    stage.schedule_many(500, start_ms=DAY_MS)
    stage.settle()
    eventually(lambda: status_of(stage)["partitions"][0]["lag"] == 0)
    agent.stop()
    stage.schedule_many(100, prefix="later", start_ms=DAY_MS)
    assert status_of(stage)["partitions"][0]["lag"] in (100, 101)  # A tick may be left too.


@pytest.mark.parametrize("garbage", [None, b"\xff", b'{"agent": 1}'])
def test_a_record_that_no_agent_wrote_is_passed_over(stage, garbage):
    stage.init(partitions=1).producer.produce(stage.names.agents, garbage)
    assert stage.producer.flush(30) == 0
    stage.start_agent()
    assert len(live_agents(stage.settings)) == 1


def test_an_agent_waits_until_those_of_an_earlier_version_have_stopped(stage):
    """They are members of the group, and would not notice this one's rows."""
    stage.init(partitions=1)
    with Consumer({"bootstrap.servers": stage.settings.brokers, "group.id": stage.names.scheduler_group}) as earlier:
        earlier.subscribe([stage.names.commands])
        eventually(lambda: earlier.poll(0.1) or earlier.assignment())
        agent = stage.start_agent(wait=False).await_log("agents of an earlier version are still running")
        assert "joins" not in agent.log
    agent.await_log("Running")

"""Nothing is lost, doubled or early when agents die, freeze, come and go, or lose their broker."""

import signal
from pathlib import Path

import pytest

from dueline import Client, OutcomeUnknown
from dueline_agents.admin import live_agents
from dueline_agents.local.broker import LocalBroker
from tests.support.processes import eventually
from tests.support.stage import Stage, now_ms

NO_FENCING = ("fencing", "NEVER")


@pytest.mark.parametrize(
    ("point", "successor"),
    [
        ("before_the_fence", "a"),
        ("before_the_commit", "b"),
        ("inside_the_commit", "b"),
        ("after_the_commit", "a"),
    ],
)
def test_kill_9(stage, point, successor):
    victim = stage.init().start_agent("a", fault=[point, "SIGKILL"])
    ids = stage.schedule_many(2_000, span_ms=2_000)
    assert victim.await_exit() == -signal.SIGKILL
    stage.start_agent(successor)
    stage.assert_each_fired_once(ids)
    if point.startswith("before"):
        assert len(stage.messages(stage.names.executions(), "read_uncommitted")) > len(ids)


@pytest.mark.parametrize(
    ("point", "successors_fault"), [("before_sending", ()), ("before_the_commit", ()), ("before_sending", NO_FENCING)]
)
def test_a_frozen_agent_wakes_commits_nothing_and_rejoins(stage, point, successors_fault):
    sleeper = stage.init().start_agent("a", fault=[point, "SIGSTOP"])
    ids = stage.schedule_many(2_000, span_ms=2_000)
    sleeper.await_log("Fault")
    stage.start_agent("b", fault=successors_fault)
    stage.await_executions(len(ids))
    sleeper.signal(signal.SIGCONT)
    sleeper.await_log("A transaction failed")
    stage.await_owners(2)
    stage.assert_each_fired_once(ids + stage.schedule_many(100, prefix="after"))


def test_a_successor_waits_for_a_transaction_that_has_passed_the_fence(stage):
    """Unless it is fenced, the sleeper's open transaction can still commit, and the successor must see it."""
    sleeper = stage.init().start_agent("a", fault=["before_the_commit", "SIGSTOP"])
    ids = stage.schedule_many(2_000, span_ms=2_000)
    sleeper.await_log("Fault")
    stage.start_agent("b", fault=NO_FENCING, wait=False)
    eventually(lambda: [len(each.holds) for each in live_agents(stage.settings)] == [4])
    sleeper.signal(signal.SIGCONT)
    stage.assert_each_fired_once(ids)


def test_agents_join_and_leave_under_load(stage):
    first = stage.init(partitions=6).start_agent("a")
    ids = stage.schedule_many(15_000, span_ms=10_000)
    second = stage.start_agent("b")
    ids += stage.schedule_many(2_000, prefix="u", span_ms=3_000)
    stage.start_agent("c")
    first.stop()
    ids += stage.schedule_many(2_000, prefix="v", span_ms=3_000)
    stage.start_agent("a")
    second.stop()
    stage.assert_each_fired_once(ids)
    assert "Handed over" in first.log


def test_a_clean_stop_hands_over_at_once_and_fences_nobody(stage):
    Path("dueline.toml").write_text('failover_after = "5m"')
    first = stage.init().start_agent("a")
    stage.start_agent("b")
    stage.await_owners(2)
    first.stop()
    assert len(live_agents(stage.settings)) == 1
    stage.assert_each_fired_once(stage.schedule_many(100))
    assert ["WARNING" in agent.log for agent in stage.agents] == [False, False]


def test_a_cancel_in_the_backlog_beats_a_timer_that_fell_due_meanwhile(stage):
    agent = stage.init(partitions=1).start_agent()
    due_ms = stage.client.schedule("A", delay=4).execute_at
    assert stage.client.schedule("stale", delay=3, start_within=0.5)
    agent.stop()
    ids = stage.schedule_many(5_000)
    stage.write([{"type": "cancel", "task_id": "A"}])
    assert now_ms() < due_ms
    eventually(lambda: now_ms() > due_ms)
    stage.start_agent()
    stage.assert_each_fired_once(ids)
    assert [stage.client.get(task_id).state for task_id in ("A", "stale")] == ["canceled", "expired"]


def test_agents_and_clients_ride_out_a_brokers_crash(tmp_path):
    with LocalBroker(tmp_path / "kafka") as broker, Stage(broker.address, tmp_path) as stage:
        stage.init().start_agent("a")
        stage.start_agent("b")
        impatient = stage.enter_context(Client(broker.address, stage.settings.namespace, timeout=3))
        stage.await_owners(2)
        impatient.get("connect")
        ids = stage.schedule_many(10_000, span_ms=10_000)
        eventually(lambda: stage.messages(stage.names.executions()))
        broker.stop(grace_s=0)
        stage.start_agent("c", wait=False).await_log("Waiting for Kafka")
        with pytest.raises(OutcomeUnknown):
            impatient.cancel("nothing")
        broker.start()
        stage.assert_each_fired_once(ids)
        stage.await_owners(3)
        assert impatient.get(ids[0]).state == "emitted"
        assert all(agent.is_alive and agent.log.count("\n") < 20 for agent in stage.agents)


def test_agents_find_the_broker_again_after_it_said_that_there_are_none(tmp_path):
    """It says so during a controlled shutdown. The manual clock keeps transactions out of that moment."""
    broker = LocalBroker(tmp_path / "kafka", properties={"controlled.shutdown.enable": "true"})
    with broker, Stage(broker.address, tmp_path) as stage:
        stage.init().start_agent("a", "--clock", "manual")
        stage.settle()
        broker.stop()
        stage.client.close()
        broker.start()
        assert all(stage.client.submit({"type": "schedule", "task_id": f"t{number}"} for number in range(20)))

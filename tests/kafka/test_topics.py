"""Setting topics up, and running on when they are wrong, missing or grown."""

from pathlib import Path

import pytest

from dueline_topics.specs import replication_factor, stream_spec
from tests.support.processes import eventually


def test_init_creates_the_topics_once(stage):
    assert stage.cli("init", "--check").returncode == 1
    assert stage.cli("init", "--partitions", 3, "--queue", "mail").stdout.count("created") == 9
    assert stage.cli("init", "--partitions", 3).stdout == f"The topics of {stage.settings.namespace} are ready.\n"
    assert stage.cli("init", "--check").returncode == 0
    commands = stage.cluster.describe(stage.names.commands)
    assert (commands.partitions, commands.config["message.timestamp.type"]) == (3, "LogAppendTime")
    refused = stage.cli("init", "--partitions", 5)
    assert (refused.returncode, "already has 3 partitions" in refused.stderr) == (1, True)


def test_replication_follows_the_cluster():
    shapes = [
        (replicas := replication_factor(brokers), stream_spec("t").config(replicas)["min.insync.replicas"])
        for brokers in (1, 2, 3, 9)
    ]
    assert shapes == [(1, "1"), (2, "1"), (3, "2"), (3, "2")]


@pytest.mark.parametrize(
    ("topic", "setting", "remedy"),
    [
        ("commands", {"message_timestamp_type": "CreateTime"}, "message.timestamp.type=LogAppendTime"),
        ("commands", {"retention_ms": 3_600_000}, "retention.ms=604800000"),
        ("changelog", {"cleanup_policy": "compact,delete"}, "cleanup.policy=compact"),
        ("executions", {"max_message_bytes": 1_000}, "max.message.bytes=1048588"),
    ],
)
def test_an_agent_refuses_wrong_topic_settings_and_says_how_to_mend_them(stage, topic, setting, remedy):
    topic = f"{stage.settings.namespace}.{topic}"
    stage.init().configure(topic, **setting)
    for refusal in (stage.cli("scheduler", "--state-dir", "a"), stage.cli("init", "--check")):
        assert refusal.returncode == 1
        assert f"--alter --topic {topic} --add-config {remedy}\n" in refusal.stderr


def test_an_agent_without_topics_says_to_run_init(stage):
    refusal = stage.cli("scheduler", "--state-dir", "a")
    assert (refusal.returncode, "run `dueline init" in refusal.stderr) == (1, True)


def test_a_queues_topic_is_created_on_first_use_up_to_the_limit(stage):
    Path("dueline.toml").write_text("queues_max = 2")
    agent = stage.init().start_agent()
    assert stage.client.schedule("first", queue="mail")
    assert [each["task_id"] for each in stage.await_executions(1, "mail")] == ["first"]
    assert stage.client.schedule("second", queue="one-too-many")
    agent.await_log("already 2 queues")
    assert stage.client.get("second").waiting_for == "topic"
    stage.assert_each_fired_once(stage.schedule_many(10))


def test_tasks_wait_for_a_topic_that_the_operator_manages(stage):
    Path("dueline.toml").write_text("create_topics = false")
    agent = stage.init().start_agent()
    assert stage.client.schedule("a", queue="mail")
    agent.await_log("create_topics is off")
    assert stage.cli("init", "--queue", "mail").returncode == 0
    assert len(stage.await_executions(1, "mail")) == 1


def test_deleting_a_queues_topic_stops_no_other_queue(stage):
    Path("dueline.toml").write_text("create_topics = false")
    assert stage.init().cli("init", "--queue", "mail").returncode == 0
    stage.start_agent()
    assert stage.client.schedule("before", queue="mail")
    stage.await_executions(1, "mail")
    stage.delete_topic(stage.names.executions("mail"))
    stage.schedule_many(10, prefix="mail", queue="mail")
    stage.assert_each_fired_once(stage.schedule_many(100))
    eventually(lambda: stage.client.get("mail0").waiting_for == "topic")

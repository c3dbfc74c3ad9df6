"""Setting topics up, and running on when they are wrong, missing or grown."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import NewTopic

from dueline import ConfigError
from dueline_agents.admin.cluster import Cluster
from dueline_agents.scheduler.kafka.admin import ConfluentAdmin
from dueline_topics.provisioning.specs import TOMBSTONE_RETENTION, stream_spec, topic_specs
from tests.chaos.brokers import Brokers
from tests.chaos.network import Loopback
from tests.support.processes import eventually
from tests.support.stage import Stage


def test_init_creates_the_topics_once(stage):
    assert stage.cli("init", "--check").returncode == 1
    assert stage.cli("init", "--partitions", 3, "--queue", "mail").stdout.count("created") == 11
    assert stage.cli("init", "--partitions", 3).stdout == f"The topics of {stage.settings.namespace} are ready.\n"
    assert stage.cli("init", "--check").returncode == 0
    commands = stage.cluster.describe(stage.names.commands)
    assert (commands.partitions, commands.config["message.timestamp.type"]) == (3, "LogAppendTime")
    refused = stage.cli("init", "--partitions", 5)
    assert (refused.returncode, "already has 3 partitions" in refused.stderr) == (1, True)


def test_topics_get_three_replicas_while_one_broker_of_three_is_down(tmp_path):
    brokers = Brokers(tmp_path, Loopback())
    with Stage(brokers.address, tmp_path) as stage:
        for member in brokers.members:
            stage.callback(member.local.stop, grace_s=0)
        brokers.start()
        brokers.members[0].local.stop()
        eventually(lambda: len(stage.cluster.admin.list_topics(timeout=30).brokers) == 2)
        assert stage.cli("init", "--partitions", 1).returncode == 0
        stage.cluster.create(stream_spec(stage.names.executions("mail")), 1)
        for name in (stage.names.commands, stage.names.executions("mail")):
            topic = stage.cluster.describe(name)
            assert (topic.replicas, topic.config["min.insync.replicas"]) == (3, "2")
        thin = stage.names.executions("thin")
        stage.cluster.admin.create_topics([NewTopic(thin, 1, 2)])[thin].result()
        eventually(lambda: f"{thin} has 2 of the 3 replicas" in stage.cli("init", "--check").stderr)


def test_init_does_without_the_settings_that_a_managed_cluster_keeps_to_itself(stage):
    """The policy is MSK Serverless's, by its documentation."""

    def create_topics(topics, **options):
        for topic in topics:
            if topic.config.keys() & {"segment.bytes", "min.insync.replicas", "delete.retention.ms"}:
                raise KafkaException(KafkaError(KafkaError.POLICY_VIOLATION))
        return admin.create_topics(topics, **options)

    admin = stage.cluster.admin
    stage.cluster.admin = Mock(wraps=admin, create_topics=create_topics)
    for spec in topic_specs(stage.names):
        stage.cluster.create(spec, 1)
    assert stage.cli("init", "--check").returncode == 0


@pytest.mark.parametrize(("config", "kept_ms"), [({TOMBSTONE_RETENTION: "-1"}, sys.maxsize), ({}, 86_400_000)])
def test_a_takeover_on_a_cluster_that_keeps_tombstones_for_ever_or_does_not_say(stage, monkeypatch, config, kept_ms):
    describe = stage.init(partitions=1).cluster.describe
    monkeypatch.setattr(Cluster, "describe", lambda _, topic: replace(describe(topic), config=config))
    assert ConfluentAdmin(stage.settings).describe().tombstone_retention_ms == kept_ms


def test_no_call_makes_a_default_broker_create_a_topic(stage):
    with pytest.raises(ConfigError, match="run `dueline init`"):
        stage.client.get("a")
    stage.new_producer().produce(witness := f"witness-{stage.settings.namespace}", b"")
    eventually(lambda: witness in stage.cluster.topics(), what="the broker to create a topic that is asked for")
    assert [topic for topic in stage.cluster.topics() if topic.startswith(stage.settings.namespace)] == []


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
    agent.await_log("2 queues are already in use")
    assert stage.client.get("second").waiting_for == "topic"
    status = stage.cli("status")
    assert (status.returncode, "due tasks of the queue one-too-many cannot leave" in status.stderr) == (1, True)
    stage.assert_each_fired_once(stage.schedule_many(10))


def test_misspelt_queues_stop_counting_once_their_tasks_are_canceled(stage):
    Path("dueline.toml").write_text("queues_max = 3")
    agent = stage.init(partitions=1).start_agent()
    for typo in ("mial", "maol", "mali", "amil"):
        assert stage.client.schedule(typo, queue=typo, handler="send")
    agent.await_log("3 queues are already in use")
    assert all(stage.client.submit({"type": "cancel", "task_id": typo} for typo in ("mial", "maol", "mali", "amil")))
    assert stage.client.schedule("a", queue="mail")
    assert stage.client.wait("a", timeout=30).state == "emitted"
    assert stage.cli("status").returncode == 0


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

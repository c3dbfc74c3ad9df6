"""The changelog is the truth, whatever has become of the state folder, the group's offsets or the topics."""

import resource
import shutil
from pathlib import Path

import msgspec
import pytest
from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from dueline.core.state import TASKS
from dueline_agents.scheduler.recovery.position import ChangelogPosition
from dueline_agents.scheduler.storage.rocksdb import RocksStore, store_options
from tests.support.processes import eventually

DAY_MS = 86_400_000


@pytest.fixture
def stage(stage):
    return stage.init(partitions=1)


def store_of(stage):
    return stage.folder / "a" / f"{stage.settings.namespace}-0"


def cancel_half_across_a_restart(stage):
    """Leaves a copy of the state folder, in `old`, from before the cancels. Returns the ids and those left."""
    agent = stage.start_agent()
    ids = stage.schedule_many(2_000, start_ms=DAY_MS)
    stage.settle()
    agent.stop()
    shutil.copytree(stage.folder / "a", stage.folder / "old")
    agent = stage.start_agent()
    assert all(stage.client.submit({"type": "cancel", "task_id": task_id} for task_id in ids[::2]))
    return agent, ids, ids[1::2]


def assert_pending_are(stage, ids, pending):
    stage.write({"type": "reschedule", "task_id": task_id, "delay_ms": 0} for task_id in ids)
    stage.assert_each_fired_once(pending)


def delete(stage):
    shutil.rmtree(stage.folder / "a")


def roll_back(stage):
    delete(stage)
    (stage.folder / "old").rename(stage.folder / "a")


def scramble_every_file(stage):
    for file in (stage.folder / "a").rglob("*"):
        if file.is_file():
            file.write_bytes(b"\xff" * 100)


def scramble_rows(stage):
    file = max(store_of(stage).glob("*.sst"), key=lambda file: file.stat().st_size)
    with file.open("r+b") as damaged:
        damaged.seek(file.stat().st_size // 2)
        damaged.write(b"\xff" * 100)


def remark(**changes):
    def damage(stage):
        roll_back(stage)
        store = RocksStore(store_of(stage), store_options(2**20, 2**24))
        store.prepare({})(msgspec.structs.replace(ChangelogPosition.of(store), **changes).as_writes())
        store.close()

    return damage


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (delete, "Running"),
        (roll_back, "Running"),
        (scramble_every_file, "its local store failed"),
        (scramble_rows, "its local store failed"),
        (remark(topic_id="other"), "belongs to another topic"),
        (remark(next_offset=10**9), "an offset that the changelog does not have"),
    ],
)
def test_a_damaged_state_folder_loses_and_revives_nothing(stage, damage, says):
    agent, ids, pending = cancel_half_across_a_restart(stage)
    agent.stop()
    damage(stage)
    agent = stage.start_agent()
    assert_pending_are(stage, ids, pending)
    assert says in agent.log


def test_a_compacted_changelog_restores_also_over_a_store_that_missed_its_tombstones(stage):
    Path("dueline.toml").write_text('keep_finished = "1ms"')
    changelog = stage.names.changelog
    agent, ids, pending = cancel_half_across_a_restart(stage)
    stage.configure(changelog, segment_ms=100, min_cleanable_dirty_ratio=0.0, delete_retention_ms=0)

    def is_compacted():
        stage.settle()  # Each transaction can close a segment, and only closed ones are cleaned.
        return sum(message.key().startswith(TASKS) for message in stage.messages(changelog)) == len(pending)

    eventually(is_compacted, pause_s=0.3)
    agent.stop()
    stage.configure(changelog, segment_ms=DAY_MS, delete_retention_ms=DAY_MS)
    remark(complete_at_ms=0)(stage)
    agent = stage.start_agent()
    assert_pending_are(stage, ids, pending)
    assert "older than the changelog's tombstones" in agent.log


def test_aborted_rows_at_the_end_of_the_changelog_have_no_effect(stage):
    agent, ids, pending = cancel_half_across_a_restart(stage)
    agent.stop()
    producer = stage.new_producer(**{"transactional.id": stage.names.agent("test")})
    producer.init_transactions(30)
    producer.begin_transaction()
    for task_id in ids:
        producer.produce(stage.names.changelog, None, f"tdefault/{task_id}")
    producer.flush(30)
    producer.abort_transaction(30)
    stage.start_agent("b")
    assert_pending_are(stage, ids, pending)


def expire(stage, topic):
    """A broker reports a new `cleanup.policy` a moment before its log follows it, and refuses in between."""

    def has_expired():
        [future] = stage.cluster.admin.delete_records([TopicPartition(topic, 0, OFFSET_END)]).values()
        error = future.exception()
        if error and error.args[0].code() != KafkaError.POLICY_VIOLATION:
            raise error
        return error is None

    eventually(has_expired)


def test_a_changelog_that_is_empty_at_an_offset_above_zero(stage):
    stage.configure(stage.names.changelog, cleanup_policy="delete")
    stage.producer.produce(stage.names.changelog, None, "tdefault/gone")
    stage.producer.flush(30)
    expire(stage, stage.names.changelog)
    stage.configure(stage.names.changelog, cleanup_policy="compact")
    stage.start_agent()
    stage.assert_each_fired_once(stage.schedule_many(10))


@pytest.mark.parametrize(("choice", "witness"), [("skip", "group"), ("replay", "store")])
def test_an_agent_whose_changelog_was_deleted_refuses_to_start_until_it_is_told_how(stage, choice, witness):
    agent = stage.start_agent()
    ids = stage.schedule_many(10)
    stage.await_executions(10)
    agent.stop()
    stage.delete_topic(stage.names.changelog)
    stage.init(partitions=1)
    if witness == "store":
        forget_the_groups_offset(stage)
    else:
        delete(stage)
    for _ in range(2):
        agent = stage.start_agent(wait=False)
        assert (agent.await_exit(), "`--lost-changelog skip`" in agent.log) == (1, True)
    stage.start_agent("a", "--lost-changelog", choice)
    ids = ids * (1 + (choice == "replay")) + stage.schedule_many(1, prefix="new")
    assert sorted(each["task_id"] for each in stage.await_executions(len(ids))) == sorted(ids)


def forget_the_groups_offset(stage):
    with Consumer({"bootstrap.servers": stage.settings.brokers, "group.id": stage.names.scheduler_group}) as consumer:
        consumer.commit(offsets=[TopicPartition(stage.names.commands, 0, 0)], asynchronous=False)


def test_the_groups_offset_is_not_trusted(stage):
    agent = stage.start_agent()
    ids = stage.schedule_many(100)
    stage.await_executions(100)
    agent.stop()
    forget_the_groups_offset(stage)
    stage.start_agent("b")
    stage.assert_each_fired_once(ids)


def test_expired_commands_are_reported_loudly_and_tasks_are_kept(stage):
    agent, ids, pending = cancel_half_across_a_restart(stage)
    agent.stop()
    stage.schedule_many(5, prefix="lost")
    expire(stage, stage.names.commands)
    stage.start_agent().await_log("COMMANDS LOST")
    assert_pending_are(stage, ids, pending)


def test_a_replaced_command_topic_is_read_from_its_start(stage):
    agent, ids, pending = cancel_half_across_a_restart(stage)
    agent.stop()
    stage.delete_topic(stage.names.commands)
    stage.client.close()
    stage.init(partitions=1)
    stage.write({"type": "reschedule", "task_id": task_id, "delay_ms": 0} for task_id in ids * 3)
    stage.start_agent().await_log("The command topic was replaced")
    stage.assert_each_fired_once(pending)


def test_an_agent_refuses_a_changelog_from_a_later_version(stage):
    stage.producer.produce(stage.names.changelog, msgspec.msgpack.encode([99]), "tdefault/a")
    stage.producer.flush(30)
    agent = stage.start_agent(wait=False)
    assert agent.await_exit() == 1
    assert "the changelog has format 99" in agent.log


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file size")
@pytest.mark.parametrize("is_mended", [True, False])
def test_a_failing_disk(stage, is_mended):
    Path("dueline.toml").write_text("memory_mib = 8")
    agent = stage.start_agent()
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (50_000, resource.RLIM_INFINITY))
    ids = stage.schedule_many(20_000, span_ms=3_000)
    agent.await_log("its local store failed")
    if is_mended:
        resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    else:
        assert agent.await_exit() == 1
        assert "keeps failing" in agent.log
        stage.start_agent("b")
    stage.assert_each_fired_once(ids)
    assert agent.is_alive == is_mended

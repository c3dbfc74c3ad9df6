"""One suite for real Kafka and for the simulator's fake, so that what the simulator proves holds on a broker."""

import contextlib
import time

import pytest

from dueline.core.inputs import Gap
from dueline_agents.scheduler.kafka.connection import ConfluentKafka
from dueline_agents.scheduler.ports import STUCK_MS, TransactionFailed
from dueline_topics import Names
from dueline_topics.presence import BEAT_MS
from tests.simulator.clients import FakeKafka, SteadyProcess
from tests.simulator.cluster import Cluster
from tests.support.processes import eventually
from tests.support.stage import now_ms

PARTITIONS = 2


class Real:
    def __init__(self, stage):
        self.names, self._settings = stage.init(PARTITIONS).names, stage.settings

    def connect(self, agent):
        return ConfluentKafka(self._settings, agent)

    def let_time_pass(self, _beacon):
        time.sleep(BEAT_MS / 1000)


class Fake:
    def __init__(self):
        self.names = Names("fake")
        self._cluster = Cluster(self.names, now_ms())
        for _ in range(PARTITIONS):
            self._cluster.add_partition()
        self._cluster.others_size = PARTITIONS

    def connect(self, agent):
        return FakeKafka(self._cluster, agent, SteadyProcess())

    def let_time_pass(self, beacon):
        self._cluster.advance(BEAT_MS)
        beacon.repeat()


class Member:
    """An agent's clients, with no agent."""

    def __init__(self, world, letter, stack):
        self.names, self.name = world.names, world.names.agent(letter)
        self.kafka = world.connect(self.name)
        self._stack = stack
        stack.callback(self.kafka.admin.close)

    def own(self, client):
        self._stack.callback(client.close)
        return client

    def producer(self):
        producer = self.kafka.transactions()
        self._stack.callback(producer.close)
        eventually(producer.init)
        return producer

    def write(self, producer, *keys):
        """Leaves the transaction open. Returns the offset after its last row."""
        producer.begin()
        producer.send_rows(0, dict.fromkeys(keys, b"row"), None)
        return producer.flush()[0]

    def fetches(self, topic, offset=0):
        reader = self.own(self.kafka.reader(topic, 10))
        reader.start(0, offset)
        while True:
            yield from eventually(lambda: reader.read(100, 2**20, 100))

    def read(self, topic):
        """The records, up to the first end."""
        records = []
        for fetched in self.fetches(topic):
            records += [each for each in fetched.records if type(each) is not Gap]
            if type(fetched.records[-1]) is Gap:
                return records
        return None

    def rows(self, until=0, offset=0):
        """The changelog's keys up to the first end at or past that offset, where they end, and that end or an error."""
        reader, keys, rows_end = self.own(self.kafka.changelog_reader()), [], None
        reader.start(0, offset)
        while True:
            [fetched] = eventually(lambda: reader.read(100, 2**20))
            keys, rows_end = keys + list(fetched.rows), fetched.rows_end or rows_end
            if fetched.error or (fetched.end is not None and fetched.end >= until):
                return keys, rows_end, fetched.error or fetched.end

    def end(self):
        with self.kafka.admin.probe() as probe:
            return probe.span(self.names.changelog, 0)[1]


@pytest.fixture(params=["real", "fake"])
def world(request):
    return Real(request.getfixturevalue("stage")) if request.param == "real" else Fake()


@pytest.fixture
def members(world):
    with contextlib.ExitStack() as stack:
        yield [Member(world, letter, stack) for letter in "ab"]


def test_a_reader_sees_only_committed_records_and_a_marker_takes_an_offset(members):
    a, b = members
    producer = a.producer()
    assert a.write(producer, b"kept", b"too") == 2
    assert (b.rows(), b.end()) == (([], None, 0), 2)
    producer.commit()
    assert a.write(producer, b"dropped") == 4
    producer.abort()
    assert b.rows(until=5) == ([b"kept", b"too"], 2, 5)
    assert b.end() == 5


def test_a_reader_says_when_the_log_lacks_its_offset(members):
    assert next(members[0].fetches(members[0].names.commands, offset=99)).is_position_lost
    assert "out of range" in members[0].rows(offset=99)[2]


@pytest.mark.parametrize("by", ["its own restart", "a successor"])
def test_a_fenced_producers_transaction_is_aborted_and_it_can_commit_nothing(members, by):
    a, b = members
    producer = a.producer()
    a.write(producer, b"dropped")
    if by == "a successor":
        with b.kafka.admin.probe() as probe:
            probe.fence(a.name)
    else:
        a.producer()
    assert b.rows(until=2) == ([], None, 2)
    with pytest.raises(TransactionFailed):
        producer.commit()


def test_rows_land_right_behind_the_last_marker_unless_another_producer_has_written(members):
    a, b = members
    first, second = a.producer(), b.producer()
    for end in range(1, 40, 2):
        assert a.write(first, b"row") == end
        first.commit()
    assert b.write(second, b"uncommitted") == 41
    assert a.write(first, b"row") == 42


def test_offsets_are_committed_with_no_membership_and_do_not_pass_for_an_earlier_agent(members):
    a, b = members
    with b.kafka.admin.probe() as probe:
        assert probe.group_offsets([0])[0] < 0
        offsets = a.own(a.kafka.offsets())
        eventually(lambda: offsets.commit({0: 3}) or probe.group_offsets([0]) == {0: 3})
    b.kafka.admin.refuse_earlier_agents()


def test_a_beacon_repeats_its_last_value_until_its_agent_has_been_stuck_for_long(world, members):
    a, b = members
    beacon = a.own(a.kafka.beacon())
    beacon.show(b"old", at_once=False)
    beacon.show(b"new", at_once=False)
    for _ in range((STUCK_MS + 2_000) // BEAT_MS):
        world.let_time_pass(beacon)
    values = [each.value for each in b.read(b.names.agents)]
    assert set(values[1:]) == {b"new"}
    assert len(values) <= STUCK_MS // BEAT_MS + 1


def test_commands_are_dated_by_the_broker_and_a_ticks_sender_is_told_that_time(members):
    a, _ = members
    stamps, ticks, producer = [], a.kafka.tick_sender(), a.producer()
    eventually(lambda: ticks.send(0, b"tick", stamps.append) or time.sleep(0.2) or ticks.poll() or stamps)
    producer.begin()
    traceparent = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    producer.send(a.names.commands, 0, [("key", b"command", traceparent)], 1)
    producer.commit()
    *sent_ticks, command = eventually(lambda: (found := a.read(a.names.commands))[-1].key and found)
    assert stamps[0] in [tick.appended_ms for tick in sent_ticks]
    assert (command.key, command.value, command.traceparent) == (b"key", b"command", traceparent)
    assert command.appended_ms >= stamps[0]


def test_the_admin_describes_the_topics_and_opens_a_queue(members):
    admin = members[0].kafka.admin
    facts = admin.describe()
    assert (facts.size, facts.smallest_size, admin.match_sizes(0), admin.size()) == (PARTITIONS,) * 4
    assert admin.reaches_every_broker()
    assert (facts.commands_id != facts.changelog_id, facts.tombstone_retention_ms) == (True, 7 * 86_400_000)
    assert admin.check_destinations(["mail"], PARTITIONS, set())["mail"].needs_key is False

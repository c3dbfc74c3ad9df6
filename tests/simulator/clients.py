"""The agent's Kafka ports, on the fake cluster.

Each client belongs to a process, which decides what goes wrong, and may be suspended in any call that would block.
"""

import contextlib

from dueline import Unreachable
from dueline.core.inputs import Gap, TopicAccess
from dueline_agents.scheduler.ports import STUCK_MS, Fetched, FetchedRows, TopicFacts, TransactionFailed
from dueline_topics.presence import BEAT_MS

TOPIC_ID = "topic"
_WEEK_MS = 7 * 86_400_000


class SteadyProcess:
    """A process to which nothing happens, and in which no call waits."""

    is_alive = True
    is_deaf = is_mute = is_cut_off = False

    def happens(self, _probability):
        return False

    def batch_size(self, count_max):
        return count_max

    def wait(self, _is_over, _timeout_ms):
        pass

    def dawdle(self):
        pass

    def after_fence(self):
        pass


class FakeKafka:
    def __init__(self, cluster, agent, process):
        self.cluster, self.agent, self.process = cluster, agent, process
        self.admin = FakeAdmin(cluster, process)

    def reader(self, topic, fetch_wait_ms):
        if topic == self.cluster.names.agents:
            return FakePresenceReader(self.cluster, self.process)
        return FakeCommandReader(self.cluster, self.agent, self.process)

    def changelog_reader(self):
        return FakeChangelogReader(self.cluster.logs[self.cluster.names.changelog], self.process)

    def beacon(self):
        self.process.beacon = FakeBeacon(self.cluster, self.process)
        return self.process.beacon

    def offsets(self):
        return FakeOffsets(self.cluster, self.process)

    def transactions(self):
        return FakeTransactions(self.cluster, self.agent, self.process)

    def tick_sender(self):
        return FakeTickSender(self.cluster, self.process)


class FakeReader:
    def __init__(self, logs, process):
        self._logs, self._process = logs, process
        self._positions = {}
        self._unreported = set()
        """The partitions whose end has not been reported since they were started."""

    def start(self, number, offset):
        self._positions[number] = offset
        self._unreported.add(number)

    def stop(self, number):
        self._positions.pop(number, None)

    def read(self, count_max, _bytes_max, _timeout_ms):
        batches = []
        for number in self._with_news():
            log, position = self._logs[number], self._positions[number]
            if position > len(log.entries):
                batches.append(Fetched(number, [], "the offset is out of range", is_position_lost=True))
                self.stop(number)
            elif not self._process.happens(0.15):
                records, self._positions[number] = log.read_committed(position, self._process.batch_size(count_max))
                self._unreported.discard(number)
                batches += [Fetched(number, records)] if records else []
        return batches

    def known_end(self, number):
        return len(self._logs[number].entries)

    def close(self):
        self._positions.clear()

    def _with_news(self):
        return [n for n, at in self._positions.items() if n in self._unreported or at < self._logs[n].stable_end()]


class FakeCommandReader(FakeReader):
    def __init__(self, cluster, agent, process):
        super().__init__(cluster.logs[cluster.names.commands], process)
        self._cluster, self._agent = cluster, agent

    def start(self, number, offset):
        if number not in self._positions:
            self._cluster.run_since_ms[self._agent, number] = self._cluster.now_ms
        super().start(number, offset)

    def read(self, count_max, bytes_max, timeout_ms):
        """Each read lets the other processes run, so that no agent's loop can spin."""
        self._process.wait(self._with_news, timeout_ms)
        return super().read(count_max, bytes_max, timeout_ms)


class FakePresenceReader(FakeReader):
    """It takes all that has come, as a real one does with so few records."""

    def __init__(self, cluster, process):
        super().__init__([cluster.presences], SteadyProcess())
        self._listener = process

    def read(self, count_max, bytes_max, timeout_ms):
        return [] if self._listener.is_deaf else super().read(count_max, bytes_max, timeout_ms)


class FakeChangelogReader(FakeReader):
    def read(self, count_max, bytes_max):
        return [_as_rows(fetched) for fetched in super().read(count_max, bytes_max, 0)]


def _as_rows(fetched):
    rows = FetchedRows(fetched.number, error=fetched.error)
    for record in fetched.records:
        if type(record) is Gap:
            rows.end = record.next_offset
        else:
            rows.rows[record.key], rows.rows_end = record.value, record.offset + 1
    return rows


class FakeBeacon:
    """Its process calls `repeat`, in place of a thread."""

    def __init__(self, cluster, process):
        self._cluster, self._process = cluster, process
        self.value = None
        self._silent_at_ms = self._repeat_at_ms = 0

    def show(self, value, *, at_once):
        self.value, self._silent_at_ms = value, self._cluster.now_ms + STUCK_MS
        if at_once:
            self._send()

    def repeat(self):
        if self._repeat_at_ms <= self._cluster.now_ms < self._silent_at_ms:
            self._repeat_at_ms = self._cluster.now_ms + BEAT_MS
            self._send()

    def close(self):
        self._silent_at_ms = 0

    def _send(self):
        if self._process.is_alive and not (self._process.is_mute or self._process.happens(0.02)):
            self._cluster.announce(self.value)


class FakeOffsets:
    def __init__(self, cluster, process):
        self._cluster, self._process = cluster, process

    def commit(self, offsets):
        if self._process.is_alive and not self._process.happens(0.1):
            self._cluster.group_offsets.update(offsets)

    def close(self):
        pass


class FakeTransactions:
    def __init__(self, cluster, agent, process):
        self._cluster, self._agent, self._process = cluster, agent, process
        self._epoch = None

    def init(self):
        self._epoch = self._cluster.fence(self._agent)
        return True

    def begin(self):
        self._process.dawdle()
        self._check()
        self._transaction, self._unflushed, self._ends = self._cluster.begin(self._agent), [], {}

    def send(self, topic, number, records, _timestamp_ms):
        for key, value, traceparent in records:
            self._unflushed.append((topic, number, key.encode() if isinstance(key, str) else key, value, traceparent))

    def send_message(self, message, traceparent, timestamp_ms):
        self.send(message.target.topic, 0, [(message.target.key, bytes(message.payload_json), traceparent)], None)

    def send_rows(self, number, rows, _timestamp_ms):
        self._unflushed += [(self._cluster.names.changelog, number, *row, None) for row in rows.items()]

    def flush(self):
        self._process.dawdle()
        self._check()
        unflushed, self._unflushed = self._unflushed, []
        pause_at = len(unflushed) // 2 if self._process.happens(0.02) else None
        for place, (topic, number, *record) in enumerate(unflushed):
            if place == pause_at:  # Another agent's rows can land in between.
                self._process.sleep(50)
                self._check()
            appended = self._cluster.append(topic, number, *record, self._transaction)
            if topic == self._cluster.names.changelog:
                self._ends[number] = appended.offset + 1
        return self._ends

    def commit(self):
        self._process.after_fence()
        self.flush()
        if self._process.happens(0.003):
            raise TransactionFailed("the request was lost")
        self._cluster.end(self._agent, "committed")
        self._process.dawdle()
        if self._process.happens(0.003):
            raise TransactionFailed("the answer was lost")

    def abort(self):
        self._check()
        self._cluster.end(self._agent, "aborted")

    def close(self):
        self._epoch = None

    def _check(self):
        if self._cluster.is_fenced(self._agent, self._epoch):
            raise TransactionFailed("it was fenced")


class FakeTickSender:
    def __init__(self, cluster, process):
        self._cluster, self._process = cluster, process
        self._reports = []

    def send(self, number, value, on_stored=None):
        if not self._process.happens(0.02):
            record = self._cluster.produce(number, value)
            self._reports += [(on_stored, record.appended_ms)] if on_stored else []

    def poll(self):
        while self._reports:
            on_stored, appended_ms = self._reports.pop(0)
            on_stored(appended_ms)

    def close(self):
        self._reports.clear()


class FakeAdmin:
    """It is its own probe."""

    def __init__(self, cluster, process):
        self.reported_size = 0
        self._cluster, self._process = cluster, process

    def reach(self):
        if self._process.happens(0.01):
            raise Unreachable("no broker answered")

    refuse_unfit_topics = refuse_earlier_agents = reach

    def reaches_every_broker(self):
        return not self._process.is_cut_off

    def size(self):
        return self._cluster.size

    def close(self):
        pass

    def describe(self):
        self.reach()
        return TopicFacts(TOPIC_ID, "changelog", self._cluster.size, self._cluster.others_size, _WEEK_MS)

    def probe(self):
        return contextlib.nullcontext(self)

    def group_offsets(self, numbers):
        return {number: self._cluster.group_offsets.get(number, -1) for number in numbers}

    def fence(self, agent):
        self._process.dawdle()
        if not self._process.happens(0.3):  # Fencing the last owner only saves time, so the promises must hold without.
            self._cluster.fence(agent)

    def span(self, topic, number):
        self._process.dawdle()
        log = self._cluster.presences if topic == self._cluster.names.agents else self._cluster.logs[topic][number]
        return 0, len(log.entries)

    def match_sizes(self, known_size):
        self.reach()
        if self._cluster.size > known_size:
            self._cluster.others_size = self._cluster.size
        self.reported_size = self._cluster.size
        return self.reported_size

    def check_destinations(self, destinations, _partitions_min, _queues_in_use):
        return dict.fromkeys(destinations, TopicAccess())

"""As much of Kafka's brokers as the promises rest on: logs, leaders' clocks and transactions."""

from collections import Counter
from dataclasses import dataclass, field

from dueline.core.inputs import Gap, Record

TRANSACTION_TIMEOUT_MS = 10_000


@dataclass(eq=False)
class Transaction:
    agent: str
    began_ms: int
    state: str = "open"
    logs: list = field(default_factory=list)
    records: list = field(default_factory=list)
    """All that it wrote, in order: each record's topic, partition, key and value."""


class Log:
    """One partition of one topic. A transaction's end takes an offset, as its marker does in Kafka."""

    def __init__(self):
        self.entries = []
        self.open = {}

    def append(self, record, transaction=None):
        if transaction and transaction not in self.open:
            self.open[transaction] = len(self.entries)
            transaction.logs.append(self)
        self.entries.append((record, transaction))

    def stable_end(self):
        return min(self.open.values()) if self.open else len(self.entries)

    def read_committed(self, start, limit):
        """Records, with a gap last if they reach the stable end, and the offset to go on from."""
        stable_end = max(start, self.stable_end())
        end = min(start + limit, stable_end)
        records = [each for each, by in self.entries[start:end] if each and (by is None or by.state == "committed")]
        return records + [Gap(end)] * (end == stable_end), end


class Cluster:
    """It keeps the command topic and the changelog. What is written to other topics is only in its transaction."""

    def __init__(self, names, start_ms, on_commit=lambda _: None):
        self.names = names
        self.now_ms = start_ms
        """The true time, which no agent sees."""
        self.logs = {names.commands: [], names.changelog: []}
        self.others_size = 0
        """How many partitions the topics other than the command topic have."""
        self.skews_ms, self.latest_stamps_ms = [], []
        self.presences = Log()
        self.group_offsets = {}
        self.run_since_ms = {}
        """By agent and partition, when that agent last began to read its commands."""
        self._on_commit = on_commit
        self._epochs = Counter()
        self._transactions = {}

    @property
    def size(self):
        return len(self.skews_ms)

    def add_partition(self, skew_ms=0):
        for logs in self.logs.values():
            logs.append(Log())
        self.skews_ms.append(skew_ms)
        self.latest_stamps_ms.append(0)

    def advance(self, step_ms):
        self.now_ms += step_ms
        for agent, transaction in list(self._transactions.items()):
            if self.now_ms - transaction.began_ms > TRANSACTION_TIMEOUT_MS:
                self.fence(agent)

    def produce(self, number, value, key=None, serial=None):
        """Appends a command outside any transaction."""
        return self.append(self.names.commands, number, key, value, serial=serial)

    def announce(self, value):
        self.presences.append(Record(0, len(self.presences.entries), self.now_ms, value))

    def append(self, topic, number, key, value, traceparent=None, transaction=None, serial=None):
        if transaction:
            transaction.records.append((topic, number, key, value))
        if topic not in self.logs:
            return None
        log, stamp_ms = self.logs[topic][number], self.now_ms + self.skews_ms[number]
        if topic == self.names.commands:
            self.latest_stamps_ms[number] = max(self.latest_stamps_ms[number], stamp_ms)
        log.append(record := Record(number, len(log.entries), stamp_ms, value, key, traceparent, serial), transaction)
        return record

    def fence(self, agent):
        """Aborts what that id has open, and fences its producer. Returns the new epoch."""
        self.end(agent, "aborted")
        self._epochs[agent] += 1
        return self._epochs[agent]

    def is_fenced(self, agent, epoch):
        return epoch != self._epochs[agent]

    def begin(self, agent):
        self._transactions[agent] = Transaction(agent, self.now_ms)
        return self._transactions[agent]

    def end(self, agent, state):
        if transaction := self._transactions.pop(agent, None):
            transaction.state = state
            for log in transaction.logs:
                del log.open[transaction]
                log.append(None)
            if state == "committed":
                self._on_commit(transaction)

"""As much of Kafka as the promises rest on: logs, leaders' clocks, transactions and the consumer group."""

from collections import Counter
from dataclasses import dataclass, field

from dueline.core import Record

TRANSACTION_TIMEOUT_MS = 10_000


class Fenced(Exception):
    """The producer's transaction timed out, or another has started with its id."""


@dataclass
class Transaction:
    began_ms: int
    state: str = "open"
    logs: list = field(default_factory=list)


class Log:
    def __init__(self):
        self.entries = []
        self.open = {}

    def append(self, entry, transaction=None):
        if transaction and id(transaction) not in self.open:
            self.open[id(transaction)] = len(self.entries)
            transaction.logs.append(self)
        self.entries.append((entry, transaction))

    def stable_end(self):
        return min(self.open.values()) if self.open else len(self.entries)

    def read_committed(self, start, limit):
        """Entries, and the offset to go on from."""
        end = max(start, min(start + limit, self.stable_end()))
        return [entry for entry, by in self.entries[start:end] if by is None or by.state == "committed"], end


class Kafka:
    def __init__(self, start_ms):
        self.now_ms = start_ms
        """The true time, which no agent sees."""
        self.commands, self.changelogs, self.skews_ms, self.latest_stamps_ms = [], [], [], []
        self.generation = 0
        self.members = set()
        self.owners = {}
        self.tenures = Counter()
        """Rises whenever a partition changes hands."""
        self.claims = {}
        self._epochs = Counter()
        self._transactions = {}

    @property
    def size(self):
        return len(self.commands)

    def add_partition(self, skew_ms):
        self.commands.append(Log())
        self.changelogs.append(Log())
        self.skews_ms.append(skew_ms)
        self.latest_stamps_ms.append(0)

    def advance(self, step_ms):
        self.now_ms += step_ms
        for agent, transaction in list(self._transactions.items()):
            if self.now_ms - transaction.began_ms > TRANSACTION_TIMEOUT_MS:
                self.init_transactions(agent)

    def produce(self, number, value, key=None, transaction=None):
        log, stamp_ms = self.commands[number], self.now_ms + self.skews_ms[number]
        self.latest_stamps_ms[number] = max(self.latest_stamps_ms[number], stamp_ms)
        record = Record(number, len(log.entries), stamp_ms, value, key)
        log.append(record, transaction)
        return record

    def init_transactions(self, agent):
        """Aborts what that id has open, and fences its producer. Returns the new epoch."""
        self._end(agent, "aborted")
        self._epochs[agent] += 1
        return self._epochs[agent]

    def begin(self, agent, epoch):
        self._check(agent, epoch)
        self._transactions[agent] = Transaction(self.now_ms)
        return self._transactions[agent]

    def passes_fence(self, agent, generation):
        return agent in self.members and generation == self.generation

    def end(self, agent, epoch, state):
        self._check(agent, epoch)
        self._end(agent, state)

    def rebalance(self, chance, share_moved=0.0):
        """Partitions may change hands at once, which is harsher than the cooperative protocol."""
        self.generation += 1
        for number in range(self.size):
            if self.owners.get(number) not in self.members or chance.random() < share_moved:
                self.owners[number] = chance.choice(sorted(self.members)) if self.members else None
                self.tenures[number] += 1

    def _check(self, agent, epoch):
        if epoch != self._epochs[agent]:
            raise Fenced

    def _end(self, agent, state):
        if transaction := self._transactions.pop(agent, None):
            transaction.state = state
            for log in transaction.logs:
                del log.open[id(transaction)]

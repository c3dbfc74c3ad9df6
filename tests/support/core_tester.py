"""Drives one partition of the real core by hand, with no broker."""

import json
from dataclasses import dataclass, field

import msgspec

from dueline.core.driver import Driver
from dueline.core.inputs import AssumedTopics, Record
from dueline.core.policy import Budget, Policy
from dueline.core.state.records import Checkpoint
from dueline.core.state.table import MemoryTable
from dueline.core.tasks import Replica, read_checkpoint
from dueline_topics import Names
from dueline_topics.messages.private import Layout
from dueline_topics.validation.allowed_topics import AllowedTopics

T = 1_900_000_000_000
MINUTE, HOUR = 60_000, 3_600_000
ALONE = Layout(1, 1)


def wire(value):
    return json.loads(msgspec.json.encode(value))


@dataclass
class Published:
    executions: list = field(default_factory=list)
    replies: list = field(default_factory=list)
    rejections: list = field(default_factory=list)
    events: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    grants: list = field(default_factory=list)
    notified_lanes: list = field(default_factory=list)
    rows: list = field(default_factory=list)
    misrouted: int = 0
    copies: int = 0
    cycles: int = 0

    @property
    def ids(self):
        return [execution["task_id"] for execution in self.executions]

    def granted(self, address=None):
        return [run for to, record in self.grants if address in (None, to) for run in record.runs]


class CoreTester:
    def __init__(
        self,
        table=None,
        *,
        manual=False,
        budget=None,
        number=0,
        layout=ALONE,
        keep_ms=15 * MINUTE,
        grace_ms=6 * MINUTE,
        allow_topics=(),
        hears_itself=False,
    ):
        """With `hears_itself`, what it writes to its own partition is appended at once."""
        self._hears_itself = hears_itself
        self.table = table or MemoryTable()
        self.log = []
        self.changelog = {}
        self.topics = AssumedTopics()
        self._policy = Policy(
            keep_ms, 14 * 24 * HOUR, 24 * HOUR, grace_ms, manual, AllowedTopics(Names("dueline"), allow_topics)
        )
        self._budget = budget or Budget()
        self._number = number
        self._layout = layout
        self._starts = 0
        self.restart()

    def restart(self, table=None):
        """Loses all that is in memory. Given a table, fills it from the changelog and goes on with it."""
        if table is not None:
            self.table = table
        replica = Replica(self.table, self._budget)
        if table is not None and read_checkpoint(table) is None:
            replica.replay(self.changelog)
        self.take_over(replica, read_checkpoint(self.table) or Checkpoint("topic", layout=self._layout))

    def take_over(self, replica, checkpoint):
        self.table = replica.table
        self._starts += 1
        token = f"start-{self._starts}"
        self.driver = Driver(self._number, replica, checkpoint, self._policy, self.topics, token, self._seek)
        self.partition = self.driver.partition
        self._seek(checkpoint.next_offset)

    def append(self, command, at=T, key=None, traceparent=None, serial=None):
        value = command if command is None or isinstance(command, bytes) else msgspec.json.encode(command)
        record = Record(self._number, len(self.log), at, value, key, traceparent, serial)
        self.log.append(record)
        self.partition.receive([record])

    def run(self, cycles_max=100_000):
        published = Published()

        def publish(output):
            self.changelog.update(output.rows)
            published.cycles += 1
            published.executions += [wire(execution) for _, execution, _ in output.executions]
            published.replies += [wire(reply) for replies in output.replies.values() for reply in replies]
            published.rejections += [wire(rejection) for rejection, _ in output.rejections]
            published.events += wire(output.events)
            published.grants += output.grants
            published.notified_lanes += output.lanes_to_notify
            published.rows += output.rows.items()
            published.misrouted += output.misrouted
            published.copies += output.copies
            published.messages += output.to_partitions
            for _, message, key, traceparent in output.to_partitions if self._hears_itself else ():
                self.append(message, self.partition.now_ms, key, traceparent)

        self.driver.run(publish, cycles_max)
        assert cycles_max < 100_000 or not self.driver.has_work(), "the partition never runs out of work"
        return published

    def send(self, kind, task_id, at=T, **fields):
        self.append({"type": kind, "task_id": task_id, **fields}, at)
        return self.run()

    def ask(self, kind, task_id, at=T, **fields):
        [reply] = self.send(kind, task_id, at, reply_to="me", **fields).replies
        return reply

    def tick(self, at):
        self.append({"type": "tick", "token": self.partition.token}, at)
        return self.run()

    def _seek(self, offset):
        self.partition.receive(self.log[offset:])

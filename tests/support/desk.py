"""Drives one partition of the real core by hand, with no broker."""

import json
from dataclasses import dataclass, field

import msgspec

from dueline.core import Budget, Checkpoint, MemoryTable, Opening, Partition, Policy, Record, read_checkpoint, replay
from dueline_topics import Names
from dueline_topics.allowance import AllowedTopics
from dueline_topics.private import Layout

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
    cycles: int = 0

    @property
    def ids(self):
        return [execution["task_id"] for execution in self.executions]


class Desk:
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
    ):
        self.table = table or MemoryTable()
        self.log = []
        self.changelog = {}
        self.openings = {}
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
            if read_checkpoint(table) is None:
                table.write(replay(table, self.changelog))
        checkpoint = read_checkpoint(self.table) or Checkpoint("topic", layout=self._layout)
        self._starts += 1
        self.partition = Partition(
            self._number, self.table, checkpoint, self._policy, self._budget, self.openings, f"start-{self._starts}"
        )
        self.partition.inbox.extend(self.log[checkpoint.next_offset :])

    def append(self, command, at=T, key=None, traceparent=None):
        value = command if command is None or isinstance(command, bytes) else msgspec.json.encode(command)
        record = Record(self._number, len(self.log), at, value, key, traceparent)
        self.log.append(record)
        self.partition.inbox.append(record)

    def run(self, cycles_max=100_000):
        published = Published()
        while self.partition.has_work() and published.cycles < cycles_max:
            outbox = self.partition.cycle()
            self.table.write(outbox.writes)
            self.changelog.update(outbox.rows)
            for queue in outbox.outlets:
                self.openings.setdefault(queue, Opening())
            if (offset := self.partition.seek_to) is not None:
                self.partition.seek_to = None
                self.partition.inbox.extend(self.log[offset:])
            published.cycles += 1
            published.executions += [wire(execution) for _, execution, _ in outbox.executions]
            published.replies += [wire(reply) for replies in outbox.replies.values() for reply in replies]
            published.rejections += [wire(rejection) for rejection, _ in outbox.rejections]
            published.events += wire(outbox.events)
            published.messages += outbox.messages
        assert published.cycles < 100_000, "the partition never runs out of work"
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

"""Runs a partition in the order that the promises rest on: decide, publish, and only then save."""

import sys
from collections.abc import Callable

from dueline.core.inputs import Topics
from dueline.core.output import CycleOutput
from dueline.core.partition import Partition
from dueline.core.policy import Policy
from dueline.core.state import Checkpoint, Writes
from dueline.core.tasks import Replica


class Driver:
    """The one caller of `Partition.step`. The agent, the simulator, `Harness` and the tests all go through it.

    Give `partition` the records of its log, in order. Then call `step`, publish what it returns atomically, and call
    `save`. If it is unknown whether the output was published, drop this object and its checkpoint, bring the table up
    to date with the changelog, and begin again from the checkpoint that is stored there.
    """

    def __init__(
        self,
        number: int,
        replica: Replica,
        checkpoint: Checkpoint,
        policy: Policy,
        topics: Topics,
        token: str,
        seek: Callable[[int], None],
    ) -> None:
        """`seek` makes the caller go on reading the partition's log from an offset."""
        self.partition = Partition(number, replica, checkpoint, policy, topics, token)
        self._table = replica.table
        self._topics = topics
        self._seek = seek
        self._unsaved: CycleOutput | None = None
        self._write: Callable[[Writes], None] | None = None

    @property
    def unsaved(self) -> CycleOutput | None:
        """The output that waits to be published. While there is one, the partition is ahead of its table."""
        return self._unsaved

    def has_work(self) -> bool:
        """Whether `step` would decide anything new."""
        return self._unsaved is None and self.partition.has_work()

    def step(self, present_ms: int = 0) -> CycleOutput | None:
        """The output to publish, if there is one. It is the same one again until it has been saved."""
        if self.has_work():
            output = self.partition.step(present_ms)
            self._topics.want(output.destinations)
            if output.seek_to is not None:
                self._seek(output.seek_to)
            if output.rows:
                self._unsaved = output
            elif output.indexes:
                self._table.prepare(output.indexes)({})
        return self._unsaved

    def prepare(self) -> None:
        """Does half the work of `save` ahead of time, such as while the broker is busy with the transaction."""
        if self._unsaved is not None and self._write is None:
            self._write = self._table.prepare(self._unsaved.indexes | self._unsaved.rows)

    def save(self, more: Writes | None = None, present_ms: int = 0) -> None:
        """Writes the output that has been published to the table, atomically with the caller's own keys."""
        self.partition.note_published(present_ms)
        self.prepare()
        assert self._write is not None, "there is no output to save"
        write, self._write, self._unsaved = self._write, None, None
        write(more or {})

    def look_ahead(self, now_ms: int) -> bool:
        """Reads a little of what falls due soon after `now_ms`, which is a guess. True if there may be more."""
        return self._unsaved is None and self.partition.look_ahead(now_ms)

    def run(self, publish: Callable[[CycleOutput], None], steps_max: int = sys.maxsize) -> None:
        """Steps, publishes and saves until there is no work. It is for a caller that has only this partition."""
        for _ in range(steps_max):
            if output := self.step():
                publish(output)
                self.save()
            elif not self.has_work():
                return

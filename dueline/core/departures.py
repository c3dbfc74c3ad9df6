"""An old owner's part in a resize: it sends away the rows that are no longer its own."""

from typing import Final

from dueline.core.journal import Journal
from dueline.core.keys import row_key, run_key, task_id_of, task_key
from dueline.core.policy import Budget
from dueline.core.rows import Resize, encode
from dueline.core.table import TASKS, end_of
from dueline_topics import partition_of
from dueline_topics.limits import KIB
from dueline_topics.private import Pull, Pulled

# A large row uses up more of its new owner's room.
_BYTES_PER_ROOM: Final = 2 * KIB


class Departures:
    """The walk sends a partition only as many rows as its last pull had room for.

    Rows travel in the command topic, where lag is lateness. So the slower side must set the pace.
    """

    def __init__(self, number: int, count: int, state: Resize, budget: Budget) -> None:
        self._number = number
        self._count = count
        self._state = state
        self._budget = budget
        self._room: dict[int, int] = {}
        self._stalled_on: int | None = None

    @property
    def is_walking(self) -> bool:
        """Once it is not, the partition holds only its own rows."""
        return self._state.walk_from is not None

    def has_work(self) -> bool:
        return self.is_walking and self._stalled_on is None

    def send(self, journal: Journal, key: bytes, owner: int) -> int:
        """Send the task if it is here, which deletes it. Returns how much room it takes.

        A schedule's open runs go with it, and ahead of it: its row says that all have come.
        """
        if not self.is_walking or (row := journal.take_out(key := task_key(key))) is None:
            return 0
        room = 0
        for each in (*(journal.take_out(run_key(key, run_id)) for run_id in row.open_runs), row):
            journal.outbox.send_row(owner, value := encode(each))
            self._state.moved += 1
            room += 1 + len(value) // _BYTES_PER_ROOM
        return room

    def walk(self, journal: Journal) -> None:
        """Go through a page of the table. It must hold every row, so call this before the cycle writes any."""
        if self._state.walk_from is None or self._stalled_on is not None:
            return
        keys = journal.tasks.table.scan(self._state.walk_from, end_of(TASKS), self._budget.page + 1)
        following = keys.pop() if len(keys) > self._budget.page else None
        for key in keys:
            owner = partition_of(task_id_of(key), self._count)
            if owner == self._number:
                continue
            if self._room.get(owner, 0) <= 0:
                self._stalled_on = owner
            if self._stalled_on is not None or journal.outbox.is_full:
                following = key
                break
            self._room[owner] -= self.send(journal, key, owner)
        self._state.walk_from = following

    def answer(self, journal: Journal, pull: Pull, now_ms: int) -> bool:
        """False if the outbox filled up first. Call it again in the next cycle."""
        for tenant, task_id in pull.tasks if self.is_walking else ():
            if journal.outbox.is_full:
                return False
            self.send(journal, row_key(tenant, task_id), pull.sender)
        self._room[pull.sender] = pull.room
        if self._stalled_on == pull.sender:
            self._stalled_on = None
        has_grace_ended = max(0, now_ms - self._state.adopted_at) >= journal.policy.resize_grace_ms
        journal.outbox.tell(pull.sender, Pulled(self._number, pull.claim, not self.is_walking and has_grace_ended))
        return True

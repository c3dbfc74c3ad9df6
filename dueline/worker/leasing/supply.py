"""A worker's supply of runs: the credit that it gives, and the grants that come of it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Final

from dueline.worker.leasing.credit import CreditPlan
from dueline.worker.leasing.declarations import note_answer
from dueline.worker.leasing.grant_reader import Incoming
from dueline.worker.leasing.lease import Lease
from dueline.worker.leasing.outbox import Outbox
from dueline.worker.leasing.prefetch import PATIENCE_S_MAX, Prefetch
from dueline.worker.leasing.waiting import WaitingRuns
from dueline_topics import Reply
from dueline_topics.limits import MIB
from dueline_topics.messages import LEFT, UNDECLARED, CreditLost, Grants

_WAITING_BYTES_MAX: Final = 16 * MIB
_GATHER_SHARE: Final = 0.2
# With nothing held ahead, a slot is idle for as long as its credit waits.
_HURRIED_GATHER_S: Final = 0.004
_STALL_S_MIN: Final = 0.5
_SUSPECT_PAUSE_MS: Final = 2_000
# With no agent running, nobody answers. Nor can anything have been granted.
_LEAVING_S: Final = 2.0


class Supply:
    """Keeps as many runs coming as the slots can use, and gives back those that they cannot."""

    def __init__(self, outbox: Outbox, queues: Sequence[str], on_reply: Callable[[Reply], None]) -> None:
        self.prefetch = Prefetch()
        self.runs = WaitingRuns(outbox)
        self.suspects = WaitingRuns(outbox, _SUSPECT_PAUSE_MS)
        """The runs that need a process to themselves."""
        self.has_been_answered = False
        """Whether any partition has sent it anything."""
        self._outbox = outbox
        self._on_reply = on_reply
        self._plan = CreditPlan(queues)
        self._ids = itertools.count()
        self._quick_slots = 0
        self._left_at_s: float | None = None
        self._may_grant: set[int] = set()
        """Once the worker is leaving, the partitions that have not answered that."""

    def is_settled(self, now_s: float) -> bool:
        """After `leave`: whether every run that was granted has come, and has been given back."""
        is_awaiting = bool(self._may_grant) and now_s < (self._left_at_s or 0) + _LEAVING_S
        return not (is_awaiting or any(len(each) or each.asking for each in (self.runs, self.suspects)))

    def leave(self, now_s: float) -> None:
        self._left_at_s, self._may_grant = now_s, set(range(self._outbox.partitions))
        self._outbox.owe_credit(self._may_grant)

    def on_records(self, records: list[tuple[int, Incoming]]) -> None:
        now_s = self._outbox.clock.monotonic()
        for partition, record in records:
            self.has_been_answered = True
            self._outbox.owe_credit(self._plan.cover(partition + 1))
            if type(record) is Grants:
                self._on_grants(partition, record, now_s)
            elif isinstance(record, CreditLost):
                self._plan.on_credit_lost(partition)
                self._outbox.owe_credit([partition])
            elif isinstance(record, list):
                self._on_replies(partition, record, now_s)

    def take(self, free_slots: int, free_apart: int, now_s: float) -> tuple[list[Lease], list[Lease]]:
        """The suspects and the other runs to begin now. Suspects go first, or a stream of others would starve them."""
        if not (self.suspects or self.suspects.count_started()):
            return [], self.runs.take(free_slots, now_s)
        suspects = self.suspects.take(min(free_apart, free_slots - self.runs.count_started()), now_s)
        return suspects, self.runs.take(free_slots - len(suspects) - self.suspects.count_started(), now_s)

    def tend(self, quick_slots: int, now_s: float) -> None:
        """`quick_slots` are those that no long attempt is keeping."""
        self._quick_slots = quick_slots
        if self._left_at_s is not None:
            self.runs.give_back_all()
            self.suspects.give_back_all()
        self.suspects.tend(now_s, PATIENCE_S_MAX)
        if self.runs.tend(now_s, self.prefetch.patience_s(self.prefetch.ahead(quick_slots, now_s))):
            self.prefetch.note_excess()

    def send_updates(self, free_slots: int, now_s: float) -> None:
        """Sends the commands that have gathered, with credit for the room that there is now."""
        if now_s < self._outbox.open_at_s or not (count := self._outbox.partitions):
            return
        if self._left_at_s is not None:
            self._outbox.send(count, lambda _partition: [], now_s, _HURRIED_GATHER_S)
            return
        self._outbox.owe_credit(self._plan.cover(count))
        ahead = self.prefetch.ahead(self._quick_slots, now_s)
        room = free_slots + ahead - len(self.runs) - self.suspects.asking
        room_bytes = _WAITING_BYTES_MAX - self.runs.size_bytes - self.suspects.size_bytes
        stalled_before_s = now_s - max(_STALL_S_MIN, self.prefetch.long_s)
        self._outbox.owe_credit(self._plan.share(room, room_bytes, stalled_before_s, by_priority=not ahead))
        gather_s = self.prefetch.horizon_s * _GATHER_SHARE if ahead else _HURRIED_GATHER_S
        self._outbox.send(count, lambda partition: self._plan.give(partition, now_s), now_s, gather_s)

    def _on_grants(self, partition: int, record: Grants, now_s: float) -> None:
        as_of_s, size_bytes = min(now_s, record.as_of_ms / 1000), 0
        for grant in record.runs:
            lease = Lease(next(self._ids), grant, record.queue, grant.size_bytes(), now_s, as_of_s, as_of_s)
            (self.suspects if grant.is_suspect else self.runs).add(lease)
            size_bytes += lease.size_bytes
        if record.runs and record.runs[-1].is_offer:
            self._outbox.owe_credit([partition])  # It may be waiting for a sign of life.
        self._plan.on_grants(partition, record, size_bytes, now_s)
        self.prefetch.note_trip(now_s - as_of_s)

    def _on_replies(self, partition: int, replies: list[Reply], now_s: float) -> None:
        for reply in replies:
            if reply.command_id == LEFT:
                self._may_grant.discard(partition)
            elif reply.command_id == UNDECLARED:
                self._outbox.declare_again(partition)
            note_answer(reply)
            self.runs.on_reply(reply, now_s)
            self.suspects.on_reply(reply, now_s)
            self._on_reply(reply)

"""The runs that a worker has been granted and has not begun."""

from collections import deque
from collections.abc import Sequence
from typing import Final

from dueline.worker.leasing.lease import Lease
from dueline.worker.leasing.outbox import Outbox
from dueline.worker.report import Report
from dueline_topics import Finish, Reply, Start
from dueline_topics.messages import WorkerCommand

# After this long a `start` no longer keeps its slot from runs that are leased. Its partition may be failing over.
_RESERVE_S: Final = 0.5
# Lag must not stop work, so a `start` is never given up. It is repeated, in case Kafka has lost it or its reply.
_REPEAT_S: Final = 60.0
_START: Final = "start-"


class WaitingRuns:
    """Runs that wait for a slot, in the order in which they came.

    An offer is started only for a free slot. So a worker that is killed takes no more last attempts than it has slots.
    """

    def __init__(self, outbox: Outbox, pause_ms: int | None = None) -> None:
        """A run that is given back is not due again until `pause_ms` has passed."""
        self.size_bytes = 0
        self._outbox = outbox
        self._given_back = Report("released", retry_after_ms=pause_ms)
        self._leased: deque[Lease] = deque()
        self._offered: deque[Lease] = deque()
        self._asked: dict[str, Lease] = {}
        """By the `command_id` of its `start`."""
        self._reserving: set[str] = set()
        self._returning: list[Finish] = []
        """For runs that were won by a `start` and given back. A kill would fail them until Kafka has stored these."""
        outbox.on_stored.append(self._on_stored)

    def __len__(self) -> int:
        """How many slots they need."""
        return len(self._leased) + len(self._offered) + len(self._reserving)

    @property
    def asking(self) -> int:
        """How many `start`s have not been answered."""
        return len(self._asked)

    def count_started(self) -> int:
        """How many it has asked for or won by a `start`."""
        return len(self._asked) + len(self._returning) + sum(each.asked_at_s is not None for each in self._leased)

    def add(self, lease: Lease) -> None:
        self.size_bytes += lease.size_bytes
        (self._offered if lease.grant.is_offer else self._leased).append(lease)

    def take(self, free_slots: int, now_s: float) -> list[Lease]:
        """The runs to begin now. It asks for the offers whose turn has come."""
        taken: list[Lease] = []
        leased, offered = self._leased, self._offered
        while (free := free_slots - len(taken)) > len(self._reserving):
            may_ask = free > len(self._asked) + len(self._returning)
            if offered and may_ask and not (leased and leased[0].id < offered[0].id):
                self._ask(offered.popleft(), now_s)
            elif not leased:
                break
            elif _is_half_over(lease := leased.popleft(), now_s):
                self._give_back(lease)
            else:
                self.size_bytes -= lease.size_bytes
                taken.append(lease)
        return taken

    def on_reply(self, reply: Reply, now_s: float) -> None:
        if (lease := self._asked.pop(reply.command_id or "", None)) is None:
            return
        self._reserving.discard(reply.command_id)
        if not reply.ok or lease.asked_at_s is None:
            self.size_bytes -= lease.size_bytes
            return
        lease.grant.is_offer = False
        lease.granted_at_s = lease.renewed_at_s = min(now_s, lease.asked_at_s + (reply.waited_ms or 0) / 1000)
        lease.received_at_s = now_s
        place = next((place for place, each in enumerate(self._leased) if each.id > lease.id), len(self._leased))
        self._leased.insert(place, lease)

    def tend(self, now_s: float, patience_s: float) -> bool:
        """Gives back the runs that have waited too long. True if there were any."""
        for command_id, lease in self._asked.items():
            if now_s > lease.received_at_s + _RESERVE_S:
                self._reserving.discard(command_id)
            if now_s > lease.received_at_s + _REPEAT_S:
                self._send_start(command_id, lease, now_s)
        count = len(self)
        for line in (self._leased, self._offered):
            while line and (now_s >= line[0].received_at_s + patience_s or _is_half_over(line[0], now_s)):
                self._give_back(line.popleft())
        return len(self) < count

    def give_back_all(self) -> None:
        """Those that it has asked for too, since an agent may apply a `start` long after this worker has gone."""
        for lease in (*self._leased, *self._offered, *self._asked.values()):
            self._give_back(lease)
        for each in (self._leased, self._offered, self._asked, self._reserving):
            each.clear()

    def _ask(self, lease: Lease, now_s: float) -> None:
        command_id, lease.asked_at_s = f"{_START}{lease.id}", now_s
        self._asked[command_id] = lease
        self._reserving.add(command_id)
        self._send_start(command_id, lease, now_s)

    def _send_start(self, command_id: str, lease: Lease, now_s: float) -> None:
        grant, lease.received_at_s = lease.grant, now_s
        start = Start(grant.task_id, grant.run_id, self._outbox.name, grant.token, tenant=grant.tenant)
        start.reply_to, start.command_id = self._outbox.address, command_id
        self._outbox.add(start, now_s)

    def _give_back(self, lease: Lease) -> None:
        """It asks for a reply, or the refusal for an offer that has been canceled would go to `rejected`."""
        self.size_bytes -= lease.size_bytes
        finish = self._given_back.as_finish(lease.grant, lease.grant.token)
        finish.reply_to = self._outbox.address
        self._outbox.add(finish, 0)
        if lease.asked_at_s is not None:
            self._returning.append(finish)

    def _on_stored(self, commands: Sequence[WorkerCommand], _sent_s: float) -> None:
        if self._returning:
            self._returning = [finish for finish in self._returning if finish not in commands]


def _is_half_over(lease: Lease, now_s: float) -> bool:
    """A lease that has not begun gets no heartbeats."""
    return now_s >= lease.granted_at_s + lease.grant.lease_ms / 2000 and not lease.grant.is_offer

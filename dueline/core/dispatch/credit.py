"""The credit that workers have with this partition. It is kept only in memory, since they repeat it."""

from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterator, KeysView, Sequence
from dataclasses import dataclass, field
from typing import Final

from dueline.core.apps import Apps
from dueline.core.inputs import Present
from dueline.core.output import OutputBuffer
from dueline.core.state import Checkpoint
from dueline_topics.limits import KIB
from dueline_topics.messages import (
    GRANT_BYTES_MAX,
    JOINED,
    LEFT,
    REFRESH_MS,
    UNDECLARED,
    Activity,
    Backlog,
    Credit,
    Grant,
    Grants,
    Reply,
    WorkerUpdate,
)
from dueline_topics.names import family_of, lane_of

# A worker that has been silent for longer may be dead. A lease would cost the run an attempt, so it gets one offer,
# and nothing more until it has answered.
_FRESH_MS: Final = 1_000
_GONE_MS: Final = 3 * REFRESH_MS
# Reports miss a worker sooner than it loses its credit.
_MISSED_MS: Final = 2 * REFRESH_MS
# A grant that a live worker has not received after this long was lost with the topic's records.
_LOST_MS: Final = 60_000
_ACCOUNTS_MAX: Final = 20_000
# Together they keep a record of grants under Kafka's limit, whatever its texts are.
_RECORD_RUNS_MAX: Final = 200
_RECORD_BYTES_MAX: Final = 256 * KIB


@dataclass(slots=True, eq=False)
class Account:
    """One worker's credit for one queue. `sent` and `limit` are totals since the worker started."""

    worker: "Worker"
    queue: str
    sent: int = 0
    sent_bytes: int = 0
    limit: int = 0
    limit_bytes: int = 0
    sent_at_ms: int = 0
    told: Backlog | None = None
    """What the worker last heard of the backlog."""
    record: Grants | None = None
    """This cycle's last record for it."""
    record_bytes: int = 0

    def room(self) -> int:
        """How many runs it can take, even if each is as large as can be."""
        return max(0, min(self.limit - self.sent, -((self.sent_bytes - self.limit_bytes) // GRANT_BYTES_MAX)))


@dataclass(slots=True, eq=False)
class Worker:
    """A worker that gives credit, and the times of its last update: by the broker's clock, and by its own."""

    address: str
    name: str
    heard_at_ms: int = 0
    sent_ms: int = 0
    accounts: dict[str, Account] = field(default_factory=dict)
    app: str | None = None
    handlers: Container[str] | None = None
    """Both are None if it has declared no app."""
    activity: Activity | None = None
    activity_at_ms: int = 0

    def can_run(self, handler: str | None) -> bool:
        handlers = self.handlers
        return handler is None or handlers is None or handler in handlers or family_of(handler) in handlers


class Credits:
    """The workers of each queue. Those that have room take turns, one run at a time.

    Its times are append times, also under the manual clock, since workers live and die in real time.
    """

    def __init__(self, checkpoint: Checkpoint, present: Present, apps: Apps, output: OutputBuffer) -> None:
        self.now_ms = 0
        self.listening_since_ms: int | None = None
        self._checkpoint = checkpoint
        self._present = present
        self._apps = apps
        self._output = output
        self._workers: OrderedDict[str, Worker] = OrderedDict()
        """The one that has been silent for longest comes first."""
        self._accounts: dict[str, dict[Account, None]] = {}
        self._with_room = defaultdict[str, OrderedDict[Account, None]](OrderedDict)
        self._count = 0

    def queues(self) -> KeysView[str]:
        """Those that some worker serves."""
        return self._accounts.keys()

    def workers(self) -> Iterator[tuple[str, str]]:
        """Each worker's name, with each of its queues."""
        return ((worker.name, queue) for worker in self._workers.values() for queue in worker.accounts)

    def live_workers(self, now_ms: int) -> list[Worker]:
        return [each for each in self._workers.values() if now_ms - each.heard_at_ms <= _MISSED_MS]

    def is_served(self, queue: str, handler: str | None, now_ms: int) -> bool:
        """Whether some worker has shown life lately. A new owner of the partition first gives them time to."""
        if self.listening_since_ms is None or now_ms - self.listening_since_ms <= _MISSED_MS:
            return True
        workers = (account.worker for account in self._accounts.get(queue, ()))
        return any(now_ms - each.heard_at_ms <= _MISSED_MS and each.can_run(handler) for each in workers)

    def update(self, update: WorkerUpdate) -> None:
        if not update.credits:
            self._forget(update.address)
            self._output.replies[update.address].append(Reply(LEFT, True))
            return
        handlers = None if update.app is None else self._apps.hear(update.app, self.now_ms)
        if update.app is not None and handlers is None:
            self._output.replies[update.address].append(Reply(UNDECLARED, True))
            return
        if (worker := self._workers.get(update.address)) is None:
            if self._count + len(update.credits) > _ACCOUNTS_MAX:
                return
            worker = self._workers[update.address] = Worker(update.address, update.name)
            self._output.replies[update.address].append(Reply(JOINED, True))
            if (lane := lane_of(update.address)) not in self._checkpoint.lanes:
                self._checkpoint.lanes.append(lane)
        self._workers.move_to_end(update.address)
        worker.heard_at_ms, worker.sent_ms = self.now_ms, update.sent_ms
        worker.app, worker.handlers = update.app, handlers
        if update.activity is not None:
            worker.activity, worker.activity_at_ms = update.activity, self.now_ms
        for credit in update.credits:
            self._renew(worker.accounts.get(credit.queue) or self._open(worker, credit.queue), credit)

    def forget_silent(self) -> None:
        while self._workers and (worker := next(iter(self._workers.values()))).heard_at_ms < self.now_ms - _GONE_MS:
            self._forget(worker.address)

    def on_offer_lapsed(self, address: str) -> None:
        """A live worker starts an offer or gives it back. This one is probably dead, and if not, it will say so."""
        if (worker := self._workers.get(address)) and not self.is_fresh(worker):
            self._forget(address)

    def is_fresh(self, worker: Worker) -> bool:
        return self.now_ms - worker.heard_at_ms <= _FRESH_MS

    def room(self, queue: str, handler: str | None, enough: int) -> int:
        """How many runs the queue's workers can take, or those of them that have the handler. It stops at `enough`."""
        room = 0
        for account in self._with_room.get(queue, ()):
            if account.worker.can_run(handler):
                room += account.room() if self.is_fresh(account.worker) else 1
            if room >= enough:
                break
        return room

    def has_worker_for(self, queue: str, handler: str | None) -> bool:
        """With room or without."""
        return any(account.worker.can_run(handler) for account in self._accounts.get(queue, ()))

    def next_account(self, queue: str, handler: str | None = None) -> Account | None:
        for account in self._with_room.get(queue, ()):
            if account.worker.can_run(handler):
                return account
        return None

    def send(self, account: Account, grant: Grant) -> None:
        size, record = grant.size_bytes(), account.record
        if record is None or len(record.runs) >= _RECORD_RUNS_MAX or account.record_bytes + size > _RECORD_BYTES_MAX:
            record = self._new_record(account)
        record.runs.append(grant)
        self._output.size_bytes += size
        account.record_bytes += size
        account.sent_bytes += size
        account.sent += 1
        if account.sent < account.limit and account.sent_bytes < account.limit_bytes and self.is_fresh(account.worker):
            self._with_room[account.queue].move_to_end(account)
        else:
            del self._with_room[account.queue][account]

    def end_cycle(self, queue: str, shared: Backlog | None, aside: Sequence[str]) -> None:
        """Tells the queue's workers what is left, so that they move their credit to where the work is.

        `shared` is what waits in the queue's line, and `aside` the handlers that have runs in lines of their own.
        """
        for account in self._accounts[queue]:
            record = account.record
            backlog = Backlog() if aside and any(map(account.worker.can_run, aside)) else shared
            if record is None and _is_news(backlog, account.told):
                record = self._new_record(account)
            if record is not None:
                record.backlog = account.told = backlog
                account.sent_at_ms = self.now_ms if record.runs else account.sent_at_ms
                account.record = None

    def _open(self, worker: Worker, queue: str) -> Account:
        account = worker.accounts[queue] = Account(worker, queue)
        self._accounts.setdefault(queue, {})[account] = None
        self._count += 1
        return account

    def _renew(self, account: Account, credit: Credit) -> None:
        if credit.received >= account.sent or (self.now_ms - account.sent_at_ms > _LOST_MS and not account.record):
            account.sent, account.sent_bytes = credit.received, credit.received_bytes
        account.limit, account.limit_bytes = credit.received + credit.room, credit.received_bytes + credit.room_bytes
        if account.room():
            self._with_room[account.queue][account] = None
        else:
            self._with_room[account.queue].pop(account, None)

    def _forget(self, address: str) -> None:
        if (worker := self._workers.pop(address, None)) is None:
            return
        self._count -= len(worker.accounts)
        if worker.app is not None and all(each.app != worker.app for each in self._workers.values()):
            self._apps.on_last_worker_gone(worker.app)
        for queue, account in worker.accounts.items():
            self._with_room[queue].pop(account, None)
            del self._accounts[queue][account]
            if not self._accounts[queue]:
                del self._accounts[queue], self._with_room[queue]

    def _new_record(self, account: Account) -> Grants:
        worker = account.worker
        as_of_ms = worker.sent_ms + self._present.at(self.now_ms) - worker.heard_at_ms
        record = account.record = Grants(account.queue, as_of_ms, [], account.told)
        account.record_bytes = 0
        self._output.grants.append((worker.address, record))
        return record


def _is_news(backlog: Backlog | None, told: Backlog | None) -> bool:
    """That a backlog has become less urgent can wait until the worker next takes from it."""
    if backlog is None or told is None:
        return backlog is not told
    return told.tenant is not None and (backlog.tenant != told.tenant or backlog.priority > told.priority)

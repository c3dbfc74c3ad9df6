"""What runs next: timers in order of time, and once they are due, ready heaps in order of priority."""

from collections import OrderedDict
from collections.abc import Callable, KeysView

from dueline.core.heap import Entry, Heap


class Timer(Entry, frozen=True):
    """`rank` is the negated priority, so that the most urgent task sorts first."""

    at_ms: int
    rank: int
    task_id: str
    tenant: str
    queue: str


class Due(Entry, frozen=True):
    rank: int
    at_ms: int
    task_id: str


class Timers(Heap[Timer]):
    def pop_due(self, now_ms: int, limit: int) -> list[Timer]:
        """Remove the earliest timers that are due. Fewer than `limit` means that no other is."""
        due: list[Timer] = []
        while len(due) < limit and (timer := self.first()) is not None and timer.at_ms <= now_ms:
            self.pop()
            due.append(timer)
        return due


class Agenda:
    """Each queue has one ready heap for each tenant with a due task. Queues take turns, and so do tenants."""

    def __init__(self, timers: Timers, new_heap: Callable[[str, str], Heap[Due]]) -> None:
        self._timers = timers
        self._new_heap = new_heap
        self._ready: OrderedDict[str, OrderedDict[str, Heap[Due]]] = OrderedDict()

    def add(self, timer: Timer) -> None:
        self._timers.add(timer)

    def remove(self, timer: Timer) -> None:
        self._timers.discard(timer)
        tenants = self._ready.get(timer.queue)
        if tenants and (heap := tenants.get(timer.tenant)) is not None:
            heap.discard(Due(timer.rank, timer.at_ms, timer.task_id))
            self._drop_if_empty(timer.queue, timer.tenant, heap)

    def advance(self, now_ms: int, limit: int) -> bool:
        """Move up to `limit` due timers to the ready heaps. Do not `take` until this has returned True."""
        due = self._timers.pop_due(now_ms, limit)
        for timer in due:
            tenants = self._ready.get(timer.queue) or self._ready.setdefault(timer.queue, OrderedDict())
            heap = tenants.get(timer.tenant)
            if heap is None:
                heap = tenants[timer.tenant] = self._new_heap(timer.queue, timer.tenant)
            heap.add(Due(timer.rank, timer.at_ms, timer.task_id))
        return len(due) < limit

    def queues(self) -> KeysView[str]:
        """The queues that have a ready heap, in the order of their turns."""
        return self._ready.keys()

    def heaps(self) -> list[Heap[Due]]:
        return [heap for tenants in self._ready.values() for heap in tenants.values()]

    def take(self, queue: str, now_ms: int) -> tuple[str, str] | None:
        """Remove the queue's next task and return its tenant and id.

        Time can step back, so that task may no longer be due. It then becomes a timer again, and the answer
        is None.
        """
        tenants = self._ready[queue]
        tenant = next(iter(tenants))
        heap = tenants[tenant]
        entry = heap.pop()
        assert entry is not None, "an empty heap is dropped at once"
        is_due = entry.at_ms <= now_ms
        if is_due:
            tenants.move_to_end(tenant)
            self._ready.move_to_end(queue)
        else:
            self._timers.add(Timer(entry.at_ms, entry.rank, entry.task_id, tenant, queue))
        self._drop_if_empty(queue, tenant, heap)
        return (tenant, entry.task_id) if is_due else None

    def _drop_if_empty(self, queue: str, tenant: str, heap: Heap[Due]) -> None:
        if not len(heap) and heap.first() is None:
            del self._ready[queue][tenant]
            if not self._ready[queue]:
                del self._ready[queue]

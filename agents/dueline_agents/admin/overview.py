"""Asks the partitions for their reports, and adds them up."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from datetime import timedelta
from operator import add
from typing import Final, Self

from msgspec import Struct

from dueline.client import Session
from dueline.errors import DeliveryError, NotStored
from dueline.settings import Settings
from dueline_topics.messages import Inspect, QueueReport, Report

_PATIENCE: Final = timedelta(seconds=5)


class Resize(Struct):
    """A resize that has not settled."""

    previous: int
    count: int
    moved: int
    to_move: int
    """An estimate."""
    parked: int
    grace_left_ms: int
    """How long old owners still expect commands from producers that have not noticed."""
    unheard: int
    """How many partitions these figures leave out."""


class Overview(Struct):
    """The sum of the reports that came. With none, it knows nothing."""

    reports: dict[int, Report]

    @property
    def count(self) -> int | None:
        """How many partitions share the tasks."""
        return max((report.count for report in self.reports.values()), default=None)

    @property
    def now_ms(self) -> int:
        return max((report.now for report in self.reports.values()), default=0)

    def has_settled_at(self, count: int) -> bool:
        first = self.reports.get(0)
        return first is not None and first.count >= count and first.is_settled

    def has_sent_all_at(self, count: int) -> bool:
        return sum(report.count >= count and not report.to_move for report in self.reports.values()) >= count

    def resize(self) -> Resize | None:
        latest = [report for report in self.reports.values() if report.count == self.count]
        if all(report.is_settled for report in latest):
            return None
        return Resize(
            previous=latest[0].previous,
            count=latest[0].count,
            moved=sum(report.moved for report in latest),
            to_move=sum(report.to_move for report in latest),
            parked=sum(report.parked for report in latest),
            grace_left_ms=max(0, *((report.grace_ends_at or 0) - report.now for report in latest)),
            unheard=max(0, latest[0].count - len(latest)),
        )

    def workers(self) -> dict[tuple[str, str], list[int]]:
        """By a worker's name and queue, the partitions that have credit from it."""
        partitions = defaultdict(list)
        for number, report in sorted(self.reports.items()):
            for worker in report.workers:
                partitions[worker].append(number)
        return partitions

    def queues(self) -> list[QueueReport]:
        return totals_by_queue(queue for report in self.reports.values() for queue in report.queues)


def totals_by_queue(parts: Iterable[QueueReport]) -> list[QueueReport]:
    totals: dict[str, QueueReport] = {}
    for part in parts:
        total = totals.setdefault(part.queue, QueueReport(part.queue, has_worker=False))
        total.is_paused |= part.is_paused
        total.waiting += part.waiting
        total.waiting_for_limit += part.waiting_for_limit
        total.waiting_for_tasks += part.waiting_for_tasks
        total.due += part.due
        total.running += part.running
        total.failed += part.failed
        total.expired += part.expired
        total.due_for_workers += part.due_for_workers
        total.has_worker |= part.has_worker
        total.is_declared |= part.is_declared
        total.stranded = dict(Counter(total.stranded) + Counter(part.stranded))
        total.rates = tuple(map(add, total.rates, part.rates))
        times = [at for at in (total.oldest_due_at, part.oldest_due_at) if at is not None]
        total.oldest_due_at = min(times, default=None)
    return sorted(totals.values(), key=lambda total: total.queue)


class Inspector:
    """A connection for asking partitions for their reports. Close it, or use it in a `with`."""

    def __init__(self, settings: Settings) -> None:
        self._session = Session(replace(settings, timeout=min(settings.timeout, _PATIENCE)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session.close()

    def overview(self, partitions: Iterable[int], request: Inspect | None = None) -> Overview:
        """A partition that does not answer in time is left out. Raises `NotStored` if none could be asked."""
        if self._session.is_over:
            self._session = self._session.successor
        self._session.connect().result()
        calls = [self._session.send([copy(request or Inspect())], wait=True, partition=number) for number in partitions]
        if calls and all(isinstance(call.exception(), NotStored) for call in calls):
            calls[0].result()
        reports = []
        for call in calls:
            with contextlib.suppress(DeliveryError):
                reports += [reply.report for reply in call.result() if reply.report]
        return Overview({report.partition: report for report in reports})

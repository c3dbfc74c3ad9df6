"""A partition's report on its queues and its resize."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import gcd
from typing import Final

from msgspec.structs import replace

from dueline.core.dispatch import Credits, FlowControl
from dueline.core.policy import Policy
from dueline.core.resize import Migration
from dueline.core.schedules import ScheduleRuns, why_stalled
from dueline.core.staffing import Staffing
from dueline.core.state import Checkpoint, QueueStates
from dueline.core.statistics import MEASURES, Rates, Tally, tally
from dueline.core.tasks import TaskStore
from dueline_topics import Event, State
from dueline_topics.limits import QUEUES_MAX
from dueline_topics.messages import Inspect, QueueReport, Report
from dueline_topics.names import queue_of_destination

_PROBLEMS_MAX: Final = 10
# The report must fit in a record, whatever their names are.
_WORKERS_MAX: Final = 500


@dataclass(frozen=True, slots=True)
class Reporter:
    """Makes reports from what has been saved, so ask it before a cycle writes anything.

    It gives None where it needs another call to find an oldest task.
    """

    number: int
    checkpoint: Checkpoint
    store: TaskStore
    queues: QueueStates
    flow: FlowControl
    credits: Credits
    staffing: Staffing
    runs: ScheduleRuns
    migration: Migration
    policy: Policy
    rates: Rates = field(default_factory=Rates)

    def count(self, events: Iterable[Event]) -> Tally:
        """Adds a cycle's events to the rates, and returns their tally."""
        self.rates.note(counts := tally(events), self.checkpoint.now_ms)
        return counts

    def report(self) -> Report | None:
        if (queues := self.queue_reports(self.credits.now_ms)) is None:
            return None
        layout, resize, sources = self.migration.layout, self.checkpoint.resize, self.migration.arrivals.sources
        total = sum(self.store.counts.by_queue_and_state().values())
        leaving = (total + resize.moved) * (layout.count - gcd(layout.previous, layout.count)) // layout.count
        gives_away = self.number < layout.previous < layout.count
        return Report(
            partition=self.number,
            now=self.checkpoint.now_ms,
            previous=layout.previous,
            count=layout.count,
            tasks=total,
            queues=queues,
            moved=resize.moved,
            to_move=max(1, leaving - resize.moved) if self.migration.departures.is_walking else 0,
            grace_ends_at=resize.adopted_at + self.policy.resize_grace_ms if gives_away else None,
            waiting_on=sorted(sources),
            parked=sum(len(source.parking) for source in sources.values()),
            is_settled=not (self.migration.is_under_way or self.checkpoint.unsettled),
            problems=list(islice(self._problems(), _PROBLEMS_MAX)),
            workers=list(islice(self.credits.workers(), _WORKERS_MAX)),
        )

    def with_details(self, report: Report, request: Inspect) -> Report:
        if request.about == "workers":
            return replace(report, workers=[], at_work=self.staffing.workers(self.credits.now_ms))
        if request.about == "handlers":
            return replace(report, workers=[], handlers=self.staffing.handlers(self.credits.now_ms))
        return report

    def queue_reports(self, appended_ms: int) -> list[QueueReport] | None:
        """`appended_ms` is the broker's present, by which workers count as alive."""
        if not all(map(self.store.find_oldest, self.store.ready.queues())):
            return None
        counts = self.store.counts.by_queue_and_state()
        names = {queue for queue, _ in counts} | {each.queue for each in self.queues.settings() if each.is_paused}
        per_minute, unserved = (
            self.rates.last_minute(self.checkpoint.now_ms),
            self.staffing.unserved_queues(appended_ms),
        )
        names |= unserved | {queue for queue, measure in per_minute if measure == "expired"}
        lines = defaultdict(list)
        for line in self.store.ready.queues():
            lines[queue_of_destination(line)].append(line)
        reports = [self._queue_report(queue, lines[queue], counts) for queue in sorted(names)[:QUEUES_MAX]]
        for each in reports:
            each.rates = tuple(per_minute[each.queue, measure] / 60 for measure in MEASURES)
            each.expired, each.is_declared = per_minute[each.queue, "expired"], each.queue in unserved
            self.staffing.add_to(each, lines[each.queue], counts.get((each.queue, State.DISPATCHED), 0), appended_ms)
        return reports

    def _queue_report(self, queue: str, lines: list[str], counts: dict[tuple[str, str], int]) -> QueueReport:
        pending, retrying, offered, running, failed = (
            counts.get((queue, state), 0)
            for state in (State.PENDING, State.RETRY_WAIT, State.DISPATCHED, State.RUNNING, State.FAILED)
        )
        for_limit, for_tasks = counts.get((queue, "limit"), 0), counts.get((queue, "tasks"), 0)
        depths = {each: depth for each in lines if (depth := self.store.ready.depth(each))}
        times = [self.store.ready.floors[line].at_ms for line in depths]
        if offered and (offer_ms := self.store.counts.oldest_offer_ms(queue)) is not None:
            times.append(offer_ms)
        ready = sum(depths.values())
        return QueueReport(
            queue=queue,
            is_paused=self.queues.is_paused(queue),
            waiting=pending + retrying - ready + for_limit + for_tasks,
            due=ready + offered,
            running=running,
            failed=failed,
            oldest_due_at=min(times, default=None),
            waiting_for_limit=for_limit,
            waiting_for_tasks=for_tasks,
        )

    def _problems(self) -> Iterator[str]:
        for line in self.store.ready.queues():
            if cause := self.flow.why_closed(line):
                yield f"due tasks of the queue {queue_of_destination(line)} cannot leave: {cause}"
        for key in self.runs.stalled:
            if (row := self.store.get(key)) and (cause := why_stalled(row)):
                yield f"the schedule {row.task_id!r} of the tenant {row.tenant} cannot run: {cause}"

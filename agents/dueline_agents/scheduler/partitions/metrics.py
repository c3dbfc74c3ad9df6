"""Keeps an agent's metrics."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Final

from dueline._telemetry.metrics import SchedulerMetrics
from dueline.core import LATENESS_BOUNDS_MS, CycleOutput, lateness_ms
from dueline_agents.admin import concerns, totals_by_queue
from dueline_agents.scheduler.partitions.active_partition import ActivePartition
from dueline_agents.scheduler.ports import Clock, Reader, StoreError
from dueline_topics import State
from dueline_topics.messages import Change, QueueReport
from dueline_topics.presence import Presence, without_standby

_SAMPLE_MS: Final = 2_000
# Any writer of commands can make up a queue's name.
_QUEUES_MAX: Final = 100
_OTHER_QUEUES: Final = "(other)"
_CONDITIONS: Final = ("waiting", "due", "running", "failed")


class MetricsRecorder:
    """Turns cycles' outputs and the running partitions into counters and gauges."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._metrics = SchedulerMetrics()
        self._queues: set[str] = set()
        self._sample_at_ms = 0

    def count(self, output: CycleOutput, now_ms: int) -> None:
        """Call it only after Kafka has committed the output."""
        metrics = self._metrics
        for (kind, verdict), count in output.outcomes.items():
            metrics.commands.labels(kind.__struct_config__.tag or "unreadable", verdict).inc(count)
        metrics.copies.inc(output.copies)
        metrics.forwarded.inc(output.forwarded)
        for (name, change, state, outcome), count in output.tally.items():
            metrics.events.labels(queue := self._label(name), change).inc(count)
            if outcome is not None:
                metrics.attempts.labels(queue, outcome).inc(count)
            if change == Change.REAPED:
                metrics.reaped.labels(queue).inc(count)
            if state == State.FAILED:
                metrics.failed.labels(queue).inc(count)
        if output.executions or any(change == Change.STARTED for _, change, _, _ in output.tally):
            self._count_lateness(output, now_ms)

    def count_partitions(self, running: int, recovering: int, me: Presence, others: list[Presence]) -> None:
        metrics = self._metrics
        metrics.partitions.values = {("running",): running, ("recovering",): recovering, ("standby",): len(me.warm)}
        metrics.standby_lag.values = {(str(number),): lag for number, lag in me.lags.items()}
        metrics.without_standby.values = {(): len(me.holds.keys() & without_standby([me, *others]))}

    def sample(self, running: Mapping[int, ActivePartition], commands: Reader) -> None:
        """Call it with commands in the inboxes, since their age is the lag."""
        if (local_ms := self._clock.monotonic_ms()) < self._sample_at_ms:
            return
        self._sample_at_ms, metrics = local_ms + _SAMPLE_MS, self._metrics
        counts = [active.partition.layout.count for active in running.values() if active.partition.layout]
        metrics.layout.values = {(): max(counts)} if counts else {}
        metrics.lag_time.values = {(str(number),): _lag_ms(active) / 1000 for number, active in running.items()}
        metrics.lag.values = {
            (str(number),): max(0, commands.known_end(number) - active.committed_offset)
            for number, active in running.items()
        }
        try:
            reports = [
                None if active.driver.unsaved else active.partition.queue_reports(active.present_ms())
                for active in running.values()
            ]
        except StoreError:
            return  # The partition's next cycle meets it too.
        if None not in reports:
            now_ms = max((active.now_ms() for active in running.values()), default=0)
            self._sample_queues([each for part in reports for each in part or ()], now_ms)

    def clear(self) -> None:
        """Out of touch with Kafka, an agent has no partitions, and its last samples would hide that."""
        metrics = self._metrics
        for gauge in (
            metrics.partitions,
            metrics.layout,
            metrics.lag,
            metrics.lag_time,
            metrics.standby_lag,
            metrics.without_standby,
        ):
            gauge.values = {}
        self._sample_queues([], 0)

    def _sample_queues(self, reports: list[QueueReport], now_ms: int) -> None:
        found = concerns.of_queues(totals_by_queue(reports), now_ms)
        self._metrics.concerns.values = {(self._label(each.queue), each.kind): 1 for each in found}
        for report in reports:
            report.queue = self._label(report.queue)
        totals = totals_by_queue([*map(QueueReport, self._queues), *reports])
        self._metrics.tasks.values = {
            (each.queue, name): getattr(each, name) for each in totals for name in _CONDITIONS
        }
        self._metrics.held_back.values = {
            (each.queue, by): count
            for each in totals
            for by, count in (("limit", each.waiting_for_limit), ("tasks", each.waiting_for_tasks))
        }
        self._metrics.paused.values = {(each.queue,): each.is_paused for each in totals}
        self._metrics.oldest_due.values = {
            (each.queue,): 0 if each.oldest_due_at is None else max(0, now_ms - each.oldest_due_at) / 1000
            for each in totals
        }

    def _count_lateness(self, output: CycleOutput, now_ms: int) -> None:
        by_queue = defaultdict[str, list[int]](list)
        for event in output.events:
            if (late_ms := lateness_ms(event, now_ms)) is not None:
                by_queue[event.queue].append(late_ms)
        for queue, values in by_queue.items():
            values.sort()
            ends = [0, *(bisect_left(values, bound + 1) for bound in LATENESS_BOUNDS_MS), len(values)]
            self._metrics.lateness.add(self._label(queue), [b - a for a, b in pairwise(ends)], sum(values))

    def _label(self, queue: str) -> str:
        if queue not in self._queues and len(self._queues) >= _QUEUES_MAX:
            queue = _OTHER_QUEUES
        if queue not in self._queues:
            self._queues.add(queue)
            # Prometheus sees no increase in a series that begins at 1.
            self._metrics.reaped.labels(queue)
            self._metrics.failed.labels(queue)
            self._metrics.lateness.add(queue)
        return queue


def _lag_ms(active: ActivePartition) -> int:
    backlog = active.partition.backlog()
    return max(0, active.now_ms() - backlog[0].appended_ms) if backlog else 0

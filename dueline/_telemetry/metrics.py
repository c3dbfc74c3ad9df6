"""Every metric of every process. A process has only those of the roles that it plays.

No label holds a task's id, a tenant or other text without bound.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Final

from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from dueline._telemetry.metric_values import Counter, Gauge, Histogram, registry
from dueline.core import LATENESS_BOUNDS_MS

MEDIA_TYPE: Final = "text/plain; version=0.0.4"

_SHORT_S: Final = (0.005, 0.025, 0.1, 0.25, 1, 5)
_LONG_S: Final = (0.01, 0.1, 1, 10, 60, 600)


class Sampled(Collector):
    """A gauge whose series are all replaced at once, so that no scrape sees half of them."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.values: Mapping[tuple[str, ...], float] = {}
        self._name, self._meaning, self._labels = name, meaning, labels
        REGISTRY.register(self)

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, value in self.values.items():
            family.add_metric(labels, value)
        yield family


class Lateness(Collector):
    """A histogram by queue that takes a cycle's runs at once. The library's would take a lock for each."""

    def __init__(self, name: str, meaning: str) -> None:
        self._name, self._meaning = name, meaning
        self._queues: dict[str, tuple[list[int], int]] = {}
        REGISTRY.register(self)

    def add(self, queue: str, counts: Sequence[int] = (), total_ms: int = 0) -> None:
        """`counts` has one for each bound, and one for what lies beyond them."""
        old_counts, old_ms = self._queues.get(queue, ([0] * (len(LATENESS_BOUNDS_MS) + 1), 0))
        new_counts = [old + new for old, new in zip(old_counts, counts, strict=True)] if counts else old_counts
        self._queues[queue] = (new_counts, old_ms + total_ms)

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=["queue"])
        bounds = [*(str(each / 1000) for each in LATENESS_BOUNDS_MS), "+Inf"]
        for queue, (counts, total_ms) in self._queues.copy().items():
            family.add_metric([queue], list(zip(bounds, accumulate(counts), strict=True)), total_ms / 1000)
        yield family


@cache
class SchedulerMetrics:
    """An agent's metrics."""

    def __init__(self) -> None:
        self.commands = Counter("dueline_commands", "Commands that were applied or refused.", ["type", "outcome"])
        self.copies = Counter("dueline_copied_commands", "Records that a producer stored again, and were passed over.")
        self.forwarded = Counter("dueline_forwarded_commands", "Commands that were sent on to another partition.")
        self.events = Counter("dueline_events", "Changes to tasks and runs.", ["queue", "type"])
        self.attempts = Counter("dueline_attempts", "Attempts that ended.", ["queue", "outcome"])
        self.reaped = Counter("dueline_reaped_leases", "Leases that lapsed, whose code may run twice.", ["queue"])
        self.failed = Counter("dueline_failed_runs", "Runs that failed for good.", ["queue"])
        self.lateness = Lateness("dueline_lateness_seconds", "From due time to emission or first start.")
        self.tasks = Sampled("dueline_tasks", "Tasks that are waiting, due, running or failed.", "queue", "condition")
        self.held_back = Sampled("dueline_held_back_tasks", "Tasks that wait for a limit or for tasks.", "queue", "by")
        self.oldest_due = Sampled("dueline_oldest_due_seconds", "How long the oldest due task has waited.", "queue")
        self.paused = Sampled("dueline_queue_paused", "1 while the queue is paused.", "queue")
        self.concerns = Sampled("dueline_queue_concern", "1 for what `dueline status` finds wrong.", "queue", "kind")
        self.history_stopped = Sampled("dueline_history_stopped", "1 if history has run, and does not now.")
        self.lag = Sampled("dueline_command_lag_records", "Offsets that are not applied yet.", "partition")
        self.lag_time = Sampled("dueline_command_lag_seconds", "The age of the command in hand.", "partition")
        self.partitions = Sampled("dueline_partitions", "Partitions: running, recovering or standby.", "condition")
        self.standby_lag = Sampled("dueline_standby_lag_records", "Changelog offsets that are unread.", "partition")
        self.without_standby = Sampled("dueline_partitions_without_standby", "Those here that no other could take.")
        self.layout = Sampled("dueline_layout_partitions", "How many partitions share the tasks.")
        self.transactions = Counter("dueline_transactions", "Committed, aborted or failed ones.", ["outcome"])
        self.transaction_time = Histogram("dueline_transaction_seconds", "Deciding and committing.", buckets=_SHORT_S)
        self.recovery_time = Histogram("dueline_recovery_seconds", "Until a partition runs again.", buckets=_LONG_S)
        self.restored = Counter("dueline_restored_rows", "Changelog rows that were read into local stores.")


@cache
class WorkerMetrics:
    """A worker's or runner's metrics."""

    def __init__(self) -> None:
        self.attempt_time = Histogram(
            "dueline_worker_attempt_seconds", "How long attempts ran.", ["queue", "outcome"], buckets=_LONG_S
        )
        self.running = Gauge("dueline_worker_running", "Attempts that are running.")
        self.slots = Gauge("dueline_worker_slots", "Attempts that can run at once.")
        self.deaths = Counter("dueline_worker_process_deaths", "Processes for handlers that died.")


@cache
class HistoryMetrics:
    """A history agent's metrics."""

    def __init__(self) -> None:
        self.records = Counter("dueline_history_records", "Records of events and rejections that were stored.")
        self.lag_time = Gauge("dueline_history_lag_seconds", "The age of the oldest record in hand.")
        self.waits = Counter("dueline_history_waits", "Tries that found Kafka or a database away.")
        self.gaps = Counter("dueline_history_gaps", "Times that records were found to have expired unread.")


@cache
class GatewayMetrics:
    """A gateway's metrics."""

    def __init__(self) -> None:
        self.request_time = Histogram(
            "dueline_gateway_request_seconds", "How long requests took.", ["route", "status"], buckets=_SHORT_S
        )


def exposition() -> bytes:
    return generate_latest(registry())

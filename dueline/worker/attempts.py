"""The attempts that a worker has running, and how each is brought to an end."""

import logging
import math
import time
from functools import lru_cache
from itertools import islice
from typing import Final

from msgspec import Struct, json
from msgspec.structs import replace
from prometheus_client import Histogram

from dueline._telemetry.metrics import WorkerMetrics
from dueline.worker.execution import Abandon, Begin, Process, StopAt
from dueline.worker.failure_log import FailureLog
from dueline.worker.leasing import Lease, Leases, Prefetch
from dueline.worker.report import Report
from dueline_topics.messages import LONGEST_MAX, NO_PAYLOAD, RunningAttempt

_GIVEN_UP: Final = Report("canceled")
_ASKED_TO_STOP: Final = Report("failed", "the attempt was stopped, as the scheduler asked")
_LEASE_LOST: Final = Report("failed", "the worker could not renew the lease, and stopped the attempt")
_SHUT_DOWN: Final = Report("failed", "the worker was shut down before the attempt ended", retry_after_ms=0)

log = logging.getLogger("dueline.worker")


class _Attempt(Struct, gc=False):
    """An attempt as the parent process follows it."""

    lease: Lease
    process: Process
    began_s: float
    timeout_at_s: float
    if_stopped: Report | None = None
    """Set once the handler has been told to stop: what to report unless it had succeeded."""
    give_up_at_s: float = math.inf


class Attempts:
    """The running attempts. It stops those that time out or lose their leases, and reports each end."""

    def __init__(self, leases: Leases, prefetch: Prefetch, stop_grace_s: float, *, has_metrics: bool) -> None:
        self._has_metrics = has_metrics
        self._stop_grace_s = stop_grace_s
        self._leases = leases
        self._prefetch = prefetch
        self._running: dict[int, _Attempt] = {}
        self._failure_log = FailureLog()

    def __len__(self) -> int:
        return len(self._running)

    def begin(self, lease: Lease, process: Process, now_s: float) -> None:
        grant = lease.grant
        timeout_at_s = math.inf if grant.timeout_ms is None else now_s + grant.timeout_ms / 1000
        self._running[lease.id] = _Attempt(lease, process, now_s, timeout_at_s)
        run = (
            grant.task_id,
            grant.run_id,
            grant.attempt,
            grant.execute_at,
            grant.tenant,
            grant.traceparent,
            grant.max_attempts,
            lease.stop_at_s,
        )
        self._leases.hold(lease)
        page = None if grant.page is None else json.encode(grant.page)
        process.begin(Begin(lease.id, grant.target, bytes(grant.payload), grant.has_args, run, page))
        grant.payload, grant.page = NO_PAYLOAD, None  # They would keep the whole record of grants in memory.

    def count_begun_before(self, time_s: float) -> int:
        return sum(attempt.began_s < time_s for attempt in self._running.values())

    def longest(self, now_s: float) -> list[RunningAttempt]:
        def shown(attempt: _Attempt) -> RunningAttempt:
            grant, for_ms = attempt.lease.grant, int((now_s - attempt.began_s) * 1000)
            return RunningAttempt(grant.tenant, grant.task_id, grant.target.label(), for_ms, attempt.lease.progress)

        return list(map(shown, islice(self._running.values(), LONGEST_MAX)))

    def tend(self, now_s: float) -> None:
        for lease_id, attempt in list(self._running.items()):
            if now_s >= attempt.give_up_at_s:
                target = attempt.lease.grant.target
                log.warning("The %s would not stop. A thread cannot be killed, so its process will be", target)
                attempt.process.is_retired = attempt.process.is_stuck = True
                attempt.process.orders.append(Abandon(lease_id))
                self.on_report(lease_id, _GIVEN_UP)
            elif now_s >= attempt.timeout_at_s:
                self._stop(attempt, _timed_out(attempt), must_end=True)
            elif now_s >= attempt.lease.stop_at_s:
                self._stop(attempt, _LEASE_LOST, must_end=True)

    def stop_all(self) -> None:
        for attempt in self._running.values():
            self._stop(attempt, _SHUT_DOWN, must_end=True)

    def on_renewed(self, lease: Lease) -> None:
        if (attempt := self._running.get(lease.id)) and attempt.if_stopped is None:
            attempt.process.orders.append(StopAt(lease.id, lease.stop_at_s))

    def on_stop(self, lease: Lease, is_held: bool) -> None:
        """The scheduler asks a holder to stop after an interrupt, and after the timeout."""
        if not (attempt := self._running.get(lease.id)):
            return
        if not is_held:
            self._stop(attempt, _LEASE_LOST, must_end=True)
        elif lease.grant.timeout_ms and time.monotonic() >= lease.granted_at_s + lease.grant.timeout_ms / 1000:
            # The scheduler counts the timeout from its grant, and so can be the first to notice it.
            self._stop(attempt, _timed_out(attempt), must_end=False)
        else:
            # After an interrupt the scheduler takes any failure as `canceled`.
            self._stop(attempt, _ASKED_TO_STOP, must_end=False)

    def on_report(self, lease_id: int, report: Report) -> None:
        attempt, now_s = self._running.pop(lease_id), time.monotonic()
        attempt.process.lease_ids.remove(lease_id)
        self._prefetch.note_end(now_s - (attempt.lease.asked_at_s or attempt.began_s))
        verdict = None
        if now_s >= attempt.timeout_at_s and not report.outlasts_timeout:
            verdict = _timed_out(attempt)
        elif report.outcome == "canceled":
            verdict = attempt.if_stopped or _LEASE_LOST
        if verdict is not None:
            said = report.error if report.outcome == "canceled" else None
            report = replace(
                verdict,
                error=f"{verdict.error}:\n{said}" if said else verdict.error,
                logs=report.logs,
                crashed=report.crashed,
            )
        if report.outcome == "failed":
            self._failure_log.add(attempt.lease.grant, report, now_s, was_stopped=verdict is not None)
        if self._has_metrics:
            _timer_of(attempt.lease.queue, report.outcome).observe(now_s - attempt.began_s)
        self._leases.end(attempt.lease, report, int((now_s - attempt.began_s) * 1000))

    def _stop(self, attempt: _Attempt, report: Report, *, must_end: bool) -> None:
        if attempt.if_stopped is None:
            attempt.if_stopped = report
            attempt.process.orders.append(StopAt(attempt.lease.id, 0))
        if must_end:
            attempt.give_up_at_s = min(attempt.give_up_at_s, time.monotonic() + self._stop_grace_s)


@lru_cache(1_024)
def _timer_of(queue: str, outcome: str) -> Histogram:
    return WorkerMetrics().attempt_time.labels(queue, outcome)


def _timed_out(attempt: _Attempt) -> Report:
    return Report("failed", f"the attempt timed out after {attempt.lease.grant.timeout_ms} ms")

"""The worker's loop."""

import contextlib
import logging
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Sequence
from itertools import chain
from typing import Final

from dueline._telemetry.health import Liveness
from dueline._telemetry.metrics import WorkerMetrics
from dueline.errors import ConfigError
from dueline.settings import Settings
from dueline.worker.attempts import Attempts
from dueline.worker.execution import Pool, Recycling, Work
from dueline.worker.inbox import Inbox
from dueline.worker.leasing import Connection, Leases, Outbox, Supply
from dueline_topics.limits import QUEUES_MAX
from dueline_topics.messages import Activity, Declare
from dueline_topics.names import WORKER_ADDRESS

_TEND_S: Final = 0.05
_UNANSWERED_S: Final = 15.0
_LAST_REPORTS_S: Final = 10.0

log = logging.getLogger("dueline.worker")


class Worker:
    """Runs up to `concurrency` attempts at once in each of its `processes`."""

    def __init__(
        self,
        work: Work,
        settings: Settings,
        queues: Sequence[str],
        concurrency: int,
        processes: int,
        recycling: Recycling | None = None,
    ) -> None:
        if len(queues := list(dict.fromkeys(queues))) > QUEUES_MAX:
            raise ConfigError(f"a worker can serve at most {QUEUES_MAX:,} queues")
        name, address = f"{socket.gethostname()}-{os.getpid()}", WORKER_ADDRESS + uuid.uuid4().hex
        self._summary = (
            f"{name} runs {work} on {', '.join(queues)}, with concurrency {concurrency} and processes {processes}"
        )
        self._slots = concurrency * processes
        manifest = work.manifest()
        declaration = None if manifest is None else Declare(address, manifest.version(), manifest, queues)
        self._inbox = Inbox()
        self._connection = Connection(settings, address, self._inbox, lambda records: self._supply.on_records(records))
        self._outbox = Outbox(self._connection, time, address, name, declaration)
        self._leases = Leases(
            self._outbox,
            lambda lease: self._attempts.on_renewed(lease),
            lambda *told: self._attempts.on_stop(*told),
        )
        self._supply: Supply = Supply(self._outbox, queues, self._leases.on_reply)
        self._attempts: Attempts = Attempts(
            self._leases, self._supply.prefetch, work.stop_grace_s, has_metrics=settings.metrics_port is not None
        )
        self._outbox.activity = lambda now_s: Activity(self._slots, len(self._attempts), self._attempts.longest(now_s))
        self._pool = Pool(
            self._inbox,
            (work, settings, concurrency),
            processes,
            queues,
            recycling or Recycling(),
            self._attempts.on_report,
            self._leases.on_progress,
        )
        self._liveness = Liveness(f"worker on {', '.join(queues)}")
        self._running_seen = 0
        WorkerMetrics().slots.inc(self._slots)
        self._is_draining = False
        self._turned_at_s = self._tend_at_s = 0.0
        self._answer_by_s = math.inf

    def run(self, stop: threading.Event, grace_s: float) -> None:
        """After `stop`, it gives back what has not started, and lets the rest end within the grace period."""
        with self._liveness, contextlib.ExitStack() as stack:
            for part in (self._inbox, self._connection, self._pool):
                stack.callback(part.close)
            self._connection.open()
            while not (self._connection.partitions or stop.is_set()):
                self._liveness.beat("it is waiting for Kafka")
                self._inbox.run(_TEND_S / 5)
            log.info("Worker %s", self._summary)
            self._answer_by_s = time.monotonic() + _UNANSWERED_S
            while not stop.is_set():
                self._turn()
            self._drain(grace_s)
        log.info("Stopped")

    def _drain(self, grace_s: float) -> None:
        self._is_draining = True
        self._supply.leave(time.monotonic())
        if self._attempts:
            log.info("Waiting up to %g s for attempts to end: %d running", grace_s, len(self._attempts))
        deadline_s = time.monotonic() + grace_s
        while self._attempts and time.monotonic() < deadline_s:
            self._turn()
        self._attempts.stop_all()
        deadline_s = time.monotonic() + _LAST_REPORTS_S
        while not self._is_settled() and time.monotonic() < deadline_s:
            self._turn()

    def _is_settled(self) -> bool:
        return not self._attempts and self._outbox.is_empty and self._supply.is_settled(time.monotonic())

    def _turn(self) -> None:
        now_s, open_at_s = time.monotonic(), self._outbox.open_at_s
        self._inbox.run(min(self._tend_at_s, open_at_s if open_at_s > self._turned_at_s else self._tend_at_s) - now_s)
        self._turned_at_s = now_s = time.monotonic()
        free_slots = 0 if self._is_draining else self._begin_attempts(now_s)
        if now_s >= self._tend_at_s:
            self._tend_at_s = now_s + _TEND_S
            self._tend(now_s)
        self._pool.flush()
        self._supply.send_updates(free_slots, now_s)

    def _begin_attempts(self, now_s: float) -> int:
        """Returns how many slots are still free."""
        free_slots, apart = self._pool.free_slots(), self._pool.idle_apart()
        suspects, runs = self._supply.take(free_slots, len(apart), now_s)
        for lease, process in chain(
            zip(suspects, apart, strict=False), zip(runs, self._pool.least_busy(), strict=False)
        ):
            self._attempts.begin(lease, process, now_s)
        return free_slots - len(suspects) - len(runs)

    def _tend(self, now_s: float) -> None:
        self._leases.tend(now_s)
        self._attempts.tend(now_s)
        long_attempts = self._attempts.count_begun_before(now_s - self._supply.prefetch.long_s)
        self._supply.tend(max(0, self._slots - long_attempts) * self._pool.is_ready, now_s)
        self._pool.tend(len(self._supply.suspects), may_start=not self._is_draining)
        if now_s >= self._answer_by_s and not self._supply.has_been_answered:
            self._answer_by_s = math.inf
            log.warning("No agent has answered this worker. It waits for one to start, to catch up, or to be upgraded")
        self._liveness.beat(self._why_not_ready())
        WorkerMetrics().running.inc(len(self._attempts) - self._running_seen)  # A runner's two workers share it.
        self._running_seen = len(self._attempts)

    def _why_not_ready(self) -> str | None:
        if self._is_draining:
            return "it is stopping"
        if not self._pool.is_ready:
            return "no process for its work is ready"
        return "it is waiting for Kafka" if self._connection.is_cut_off else None

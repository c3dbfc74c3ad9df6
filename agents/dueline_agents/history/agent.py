"""The history agent: it reads a batch of records, writes their rows, and only then lets their offsets be committed."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Final, TypeVar

from confluent_kafka import Message

from dueline import Unreachable
from dueline._telemetry.health import Liveness
from dueline._telemetry.metrics import HistoryMetrics
from dueline.settings import Settings
from dueline_agents.admin import keep_pulse
from dueline_agents.history.expiry import report_expired
from dueline_agents.history.model import Batch, RecordPosition, Unavailable
from dueline_agents.history.reader import Reader
from dueline_agents.history.store import History
from dueline_agents.runtime.gc_tuning import tune_gc
from dueline_agents.runtime.serving import in_threads

T = TypeVar("T")

_POLL_S: Final = 0.2
_RETRY_S: Final = 1.0
_PRUNE_S: Final = 60.0
_EXPIRY_CHECK_S: Final = 30.0
_WAIT_REASON: Final = "it is waiting for Kafka or a database"

log = logging.getLogger("dueline.history")


class _Stopped(Exception):
    """A request to stop that came while the agent was waiting to retry."""


def keep_history(settings: Settings, stop: threading.Event, *, rebuild: bool = False) -> None:
    """It rides out the failures of Kafka and of the databases."""
    tune_gc()
    _Agent(settings, stop).run(rebuild)


class _Agent:
    """The history agent's loop."""

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings = settings
        self._stop = stop
        self._history = History(settings)
        self._liveness = Liveness("history")
        self._metrics = HistoryMetrics()
        self._prune_at_s = 0.0

    def run(self, rebuild: bool) -> None:
        with self._liveness, contextlib.closing(self._history), contextlib.suppress(_Stopped):
            group = self._settings.names.history_group(
                self._retrying(lambda: self._history.group_suffix(reset=rebuild))
            )
            beside = [partial(self._watch_expiry, group), partial(keep_pulse, self._settings, self._stop)]
            with in_threads(self._stop, beside), contextlib.suppress(_Stopped):
                while not self._stop.is_set():
                    self._retrying(lambda: report_expired(self._settings, group))
                    with contextlib.closing(Reader(self._settings, group)) as reader:
                        self._serve(reader)
        log.info("Stopped")

    def _serve(self, reader: Reader) -> None:
        """Until it is stopped, or an outage puts the reader out of its group.

        It reads each batch and makes its rows while the database is busy with the one before.
        """
        log.info("Keeping history in %s", self._history)
        with ThreadPoolExecutor(1, "dueline-history-writer") as writer:
            writing: Future[list[Message]] | None = None
            while writing or not self._stop.is_set():
                records = [] if self._stop.is_set() else reader.read(0 if writing else _POLL_S)
                batch = self._batch_of(records)
                if writing:
                    reader.mark_stored(writing.result())
                self._liveness.beat()
                oldest_ms = min((record.timestamp()[1] for record in records), default=0)
                self._metrics.lag_time.set_function(partial(_age_s, oldest_ms))
                self._prune()
                writing = writer.submit(self._store, batch, records) if records else None
                if reader.membership.has_lapsed():
                    log.warning("Lost Kafka, and will connect again")
                    self._liveness.beat(_WAIT_REASON)
                    return

    def _batch_of(self, records: list[Message]) -> Batch:
        batch, events = Batch(), self._settings.names.events
        for record in records:
            value, at_ms = record.value() or b"", record.timestamp()[1]
            if record.topic() == events:
                batch.add_events(value, RecordPosition(record.partition() or 0, record.offset() or 0, at_ms))
            else:
                batch.add_rejection(value, at_ms)
        return batch

    def _store(self, batch: Batch, records: list[Message]) -> list[Message]:
        self._retrying(lambda: self._history.write(batch))
        self._metrics.records.inc(len(records))
        return records

    def _prune(self) -> None:
        if time.monotonic() >= self._prune_at_s:
            has_more = self._retrying(lambda: self._history.prune(int(time.time() * 1000)))
            self._prune_at_s = 0.0 if has_more else time.monotonic() + _PRUNE_S

    def _watch_expiry(self, group: str) -> None:
        """In a thread, because records also expire while the loop waits for a database."""
        while not self._stop.wait(_EXPIRY_CHECK_S):
            with contextlib.suppress(Unreachable):
                report_expired(self._settings, group)

    def _retrying(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except (Unavailable, Unreachable) as error:
                log.warning("History must wait: %s", error)
                self._liveness.beat(_WAIT_REASON)
                self._metrics.waits.inc()
                if self._stop.wait(_RETRY_S):
                    raise _Stopped from None


def _age_s(stamp_ms: int) -> float:
    return stamp_ms and max(0, time.time() - stamp_ms / 1000)

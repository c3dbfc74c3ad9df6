"""The history agent: a Faust agent on `events` and `rejected`."""

import asyncio
import contextlib
import logging
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Final, TypeVar

from faust.types import EventT

from dueline import Unreachable
from dueline.faust import CommittedApp
from dueline.health import Pulse
from dueline.kafka import Contact
from dueline.metrics import HistoryMetrics
from dueline.settings import Settings
from dueline_agents.garbage import collect_seldom
from dueline_agents.history.batch import Batch
from dueline_agents.history.expiry import report_expired
from dueline_agents.history.rows import Place, Unavailable
from dueline_agents.history.store import History
from dueline_topics.limits import MIB

T = TypeVar("T")
Record = EventT[bytes]

_RECORDS_WAITING_MAX: Final = 64
_BATCH_BYTES_MAX: Final = 8 * MIB
_RETRY_S: Final = 1.0
_PRUNE_S: Final = 60.0
_EXPIRY_CHECK_S: Final = 30.0
_KAFKA_CHECK_S: Final = 3.0
_HINDRANCE: Final = "it is waiting for Kafka or a database"
_FAUST: Final[dict[str, Any]] = {
    "value_serializer": "raw",
    "web_enabled": False,
    "stream_buffer_maxsize": _RECORDS_WAITING_MAX,
    "broker_commit_interval": 1.0,
    "broker_session_timeout": 10.0,
    "broker_heartbeat_interval": 1.0,
    # While the database is down, a stop or a rebalance would otherwise wait for it.
    "stream_wait_empty": False,
    "stream_recovery_delay": 0,
}

log = logging.getLogger("dueline.history")


class _Stopped(Exception):
    pass


def keep_history(settings: Settings, stop: threading.Event, *, rebuild: bool = False) -> None:
    """It rides out the failures of Kafka and of the databases."""
    collect_seldom()
    # It logs each failed try to connect, many times a second. The agent tells of an outage itself.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    _Agent(settings, stop).run(rebuild)


class _Agent:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings = settings
        self._stop = stop
        self._history = History(settings)
        self._pulse = Pulse("history")
        self._metrics = HistoryMetrics()
        self._is_cut_off = False

    def run(self, rebuild: bool) -> None:
        with (
            self._pulse,
            contextlib.closing(self._history),
            contextlib.suppress(_Stopped),
            tempfile.TemporaryDirectory() as folder,
        ):
            group = self._settings.names.history_group(self._patiently(lambda: self._history.reading(anew=rebuild)))
            while True:
                self._patiently(lambda: report_expired(self._settings, group))
                asyncio.run(self._serve(group, folder))
                self._pause()
        log.info("Stopped")

    async def _serve(self, group: str, folder: str) -> None:
        """Until it is stopped, or Faust gives up."""
        names, inbox = self._settings.names, asyncio.Queue[Record](_RECORDS_WAITING_MAX)
        app = CommittedApp(group, self._settings, datadir=folder, loop=asyncio.get_running_loop(), **_FAUST)

        async def gather(stream: Any) -> None:
            async for record in stream.noack().events():
                await inbox.put(record)

        app.agent(app.topic(names.events, names.rejected))(gather)
        work = (self._write(inbox), self._watch_expiry(group), self._watch_kafka(), _run(app))
        jobs = list(map(asyncio.create_task, work))
        log.info("Keeping history in %s", self._history)
        try:
            while not (self._stop.is_set() or any(job.done() for job in jobs)):
                await asyncio.sleep(0.1)
        finally:
            for job in jobs:
                job.cancel()
            try:
                await asyncio.wait_for(app.stop(), 10)
            except TimeoutError:  # Without Kafka, Faust cannot stop, and asyncio would report each task that it leaves.
                logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        for job in jobs:
            with contextlib.suppress(asyncio.CancelledError):
                await job

    async def _write(self, inbox: asyncio.Queue[Record]) -> None:
        """Faust commits a record's offset only once it has been acknowledged here."""
        prune_at_s = 0.0
        while True:
            records = await _next_records(inbox)
            self._pulse.beat(_HINDRANCE if self._is_cut_off else None)
            oldest_s = min((record.message.timestamp for record in records), default=0)
            self._metrics.lag_time.set_function(partial(_age_s, oldest_s))
            if records:
                await asyncio.to_thread(self._store, records)
                for record in records:
                    record.ack()
            if time.monotonic() >= prune_at_s:
                has_more = await asyncio.to_thread(
                    self._patiently, lambda: self._history.prune(int(time.time() * 1000))
                )
                prune_at_s = 0.0 if has_more else time.monotonic() + _PRUNE_S

    def _store(self, records: list[Record]) -> None:
        batch = Batch()
        for message in (record.message for record in records):
            at_ms = round(message.timestamp * 1000)
            if message.topic == self._settings.names.events:
                batch.add_events(message.value or b"", Place(message.partition, message.offset, at_ms))
            else:
                batch.add_rejection(message.value or b"", at_ms)
        self._patiently(lambda: self._history.write(batch))
        self._metrics.records.inc(len(records))

    async def _watch_expiry(self, group: str) -> None:
        while True:
            await asyncio.sleep(_EXPIRY_CHECK_S)
            with contextlib.suppress(Unreachable):
                await asyncio.to_thread(report_expired, self._settings, group)

    async def _watch_kafka(self) -> None:
        """To Faust's streams, an outage looks like a quiet topic."""
        while True:
            await asyncio.sleep(_KAFKA_CHECK_S)
            self._is_cut_off = not await asyncio.to_thread(self._reaches_kafka)

    def _reaches_kafka(self) -> bool:
        contact = Contact(self._settings)
        try:
            with contextlib.closing(contact.consumer({})) as probe:
                contact.partition_count(probe, self._settings.names.events)
        except Unreachable as error:
            log.warning("History must wait: %s", error)
            return False
        return True

    def _patiently(self, step: Callable[[], T]) -> T:
        while True:
            try:
                return step()
            except (Unavailable, Unreachable) as error:
                log.warning("History must wait: %s", error)
                self._pulse.beat(_HINDRANCE)
                self._metrics.waits.inc()
                self._pause()

    def _pause(self) -> None:
        if self._stop.wait(_RETRY_S):
            raise _Stopped


def _age_s(stamp_s: float) -> float:
    return stamp_s and max(0, time.time() - stamp_s)


async def _next_records(inbox: asyncio.Queue[Record]) -> list[Record]:
    """Those that have come, so that a batch grows with the load."""
    records, size_bytes = [], 0
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_RETRY_S):
            records.append(await inbox.get())
    while not inbox.empty() and size_bytes < _BATCH_BYTES_MAX:
        records.append(inbox.get_nowait())
        size_bytes += len(records[-1].message.value or b"")
    return records


async def _run(app: CommittedApp) -> None:
    try:
        await app.start()
        while not app.should_stop:
            await asyncio.sleep(0.1)
    except Exception as error:
        log.warning("Lost Kafka, and will connect again: %r", error)
    else:
        log.warning("Lost Kafka, and will connect again: %r", app.crash_reason)

"""The gateway's way to the scheduler and to history. Their failures become problems."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Final, TypeVar

from dueline import AsyncClient, DuelineError, NoAnswer, OutcomeUnknown, Reply
from dueline.client import Link, awaitable, operations
from dueline.core import NewerFormat
from dueline.settings import Settings
from dueline_agents.admin import Cluster, Inspector, Overview
from dueline_agents.gateway.http.problems import OUTCOME_UNKNOWN, UNAVAILABLE, Problem
from dueline_agents.history import History
from dueline_topics import Command, Get
from dueline_topics.messages import DeclaredHandler, Inspect, QueueReport, Report, WorkerReport

T = TypeVar("T")

_HISTORY_THREADS: Final = 8
_HISTORY_TIMEOUT_S: Final = 5.0
_CACHE_TTL_S: Final = 1.0

log = logging.getLogger("dueline.gateway")


class _Client(AsyncClient):
    """A client that can also send commands that are already made."""

    send = awaitable(operations.send)


class Backend:
    """The gateway's connections to Kafka and to history.

    The causes of failures go to the log. A caller learns only what to do, and no address.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = replace(
            settings, timeout=settings.gateway_timeout, store_timeout=settings.gateway_timeout, call_timeout=None
        )
        self._client = _Client.on(Link(self.settings))
        self._cluster = Cluster(self.settings)
        self._inspector = Inspector(self.settings)
        self._history = History(settings)
        log.info("Reading history from %s", self._history)
        self._readers = ThreadPoolExecutor(_HISTORY_THREADS, "dueline-history")
        self._free_readers = asyncio.Semaphore(_HISTORY_THREADS)
        self._partitions: tuple[float, asyncio.Future[int]] | None = None

    async def send(
        self, commands: Sequence[Command], *, wait: bool = True, traceparent: bytes | None = None
    ) -> Sequence[Reply | None]:
        """Returns only once Kafka has them all. A reply is None if it was not waited for, or did not come in time."""
        try:
            replies = await self._client.send(commands, wait=wait, traceparent=traceparent)
        except NoAnswer as error:
            return error.replies
        except DuelineError as error:
            log.warning("Cannot send commands: %s", error)
            if isinstance(error, OutcomeUnknown) and not all(isinstance(each, Get) for each in commands):
                advice = "it may still take effect, so repeat a create with the same Idempotency-Key"
                raise Problem(OUTCOME_UNKNOWN, f"Kafka did not acknowledge the request; {advice}") from None
            raise Problem(UNAVAILABLE, "Kafka cannot be reached, and nothing was changed") from None
        return replies if wait else [None] * len(commands)

    async def answers(self, commands: Sequence[Command]) -> list[Reply]:
        """For a caller that cannot do without every reply."""
        replies = [each for each in await self.send(commands) if each is not None]
        if len(replies) < len(commands):
            raise Problem(UNAVAILABLE, "no scheduler agent answered in time")
        return replies

    async def history(self, read: Callable[[History], T]) -> T:
        """Reads wait for a thread here. The pool's own queue would keep those that gave up while a database hangs."""
        try:
            async with asyncio.timeout(_HISTORY_TIMEOUT_S):
                await self._free_readers.acquire()
                reading = asyncio.get_running_loop().run_in_executor(self._readers, read, self._history)
                reading.add_done_callback(self._free_reader)
                return await asyncio.shield(reading)
        except (DuelineError, NewerFormat, TimeoutError) as error:
            log.warning("Cannot read history: %s", str(error) or "the database is slow")
            raise Problem(UNAVAILABLE, "history cannot be read at the moment") from None

    async def partition_count(self) -> int:
        """Callers share one request a second."""
        if self._partitions is None or (self._partitions[1].done() and time.monotonic() > self._partitions[0]):
            asking = asyncio.create_task(self.kafka(self._cluster.partition_count))
            self._partitions = (time.monotonic() + _CACHE_TTL_S, asking)
        return await asyncio.shield(self._partitions[1])

    async def overview(self) -> Overview:
        count = await self.partition_count()
        return await self.kafka(lambda: self._inspector.overview(range(count)))

    async def queues(self) -> list[QueueReport]:
        overview = await self.overview()
        if len(overview.reports) < (overview.count or 1):
            raise Problem(UNAVAILABLE, "some partitions have no agent that answers")
        return overview.queues()

    async def declared_handlers(self) -> list[DeclaredHandler] | None:
        """None if no agent answers."""
        report = await self._report(Inspect(about="handlers"))
        return None if report is None else report.handlers

    async def workers(self) -> list[WorkerReport] | None:
        """None if no agent answers."""
        report = await self._report(Inspect(about="workers"))
        return None if report is None else sorted(report.at_work, key=lambda each: (each.name, each.queues))

    async def kafka(self, read: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(read)
        except DuelineError as error:
            log.warning("Cannot read from Kafka: %s", error)
            raise Problem(UNAVAILABLE, "Kafka cannot be reached, or lacks the namespace's topics") from None

    async def close(self) -> None:
        await self._client.close()
        self._inspector.close()
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._history.close()

    async def _report(self, request: Inspect) -> Report | None:
        with contextlib.suppress(Problem):
            return (await self.kafka(lambda: self._inspector.overview([0], request))).reports.get(0)
        return None

    def _free_reader(self, reading: asyncio.Future[T]) -> None:
        self._free_readers.release()
        if not reading.cancelled():
            reading.exception()  # Or asyncio would log it, if its request has given up.

"""A process that runs handlers. It knows nothing of Kafka."""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Final, NoReturn

from msgspec import Raw, Struct, msgpack

from dueline import tracing
from dueline.logs import current_run, stderr_handler
from dueline.run import Run
from dueline.settings import Settings
from dueline.worker.call import LogCapture, Report
from dueline.worker.work import Work
from dueline_topics import TrackedTarget


class Begin(Struct, array_like=True, tag=0, gc=False):
    token: str
    target: TrackedTarget
    payload: bytes
    run: Run


class StopAt(Struct, array_like=True, tag=1, gc=False):
    """Sets when `Run.stopping` turns true, on the machine's monotonic clock. Zero also cancels an async handler."""

    token: str
    at_s: float


Order = Begin | StopAt
decode_reports: Final = msgpack.Decoder(list[tuple[str, Report]]).decode
_decode_orders: Final = msgpack.Decoder(list[Order]).decode


def main(parent: Connection, work: Work, settings: Settings, slots: int) -> None:
    # In a group of its own, Ctrl-C spares what handlers have started, and it can all be killed together.
    os.setsid()
    multiprocessing.set_start_method(None, force=True)  # Handlers get the platform's default, not this process's.
    # A service manager signals every process, but it is the parent that stops this one.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    work.open(settings)
    logging.basicConfig(level=logging.INFO, handlers=[stderr_handler(settings, "%(name)s: %(message)s")])
    tracing.export_if_asked()
    logging.getLogger().addHandler(LogCapture())
    _Child(parent, work, slots).serve()


class _Child:
    def __init__(self, parent: Connection, work: Work, slots: int) -> None:
        self._parent = parent
        self._work = work
        self._is_traced = tracing.is_on()
        self._loop = asyncio.new_event_loop()
        self._threads = ThreadPoolExecutor(slots, "dueline-handler")
        self._runs: dict[str, Run] = {}
        self._cancelable: dict[str, asyncio.Task[object]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._reports: list[tuple[str, Report]] = []

    def serve(self) -> None:
        threading.Thread(target=self._listen, name="dueline-orders", daemon=True).start()
        self._send_reports()  # An empty batch says that this process is ready.
        while True:
            # asyncio raises these out of the loop as well as into the task that they ended.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _listen(self) -> None:
        """In a thread, so that `stopping` turns true even while a handler blocks the loop. No orders mean the end."""
        while True:
            try:
                orders = _decode_orders(self._parent.recv_bytes())
            except (EOFError, OSError):
                _die()  # With the parent gone, nobody keeps the leases.
            if not orders:
                tracing.flush()
                _die()
            for order in orders:
                if isinstance(order, Begin):
                    self._runs[order.token] = order.run
                elif run := self._runs.get(order.token):
                    run._stop_at_s = order.at_s
            self._loop.call_soon_threadsafe(self._obey, orders)

    def _obey(self, orders: list[Order]) -> None:
        for order in orders:
            if isinstance(order, Begin):
                self._tasks.add(self._loop.create_task(self._run(order)))
            elif order.at_s == 0:
                self._loop.call_soon(self._cancel, order.token)  # After the first step of a task made just now.

    def _cancel(self, token: str) -> None:
        if task := self._cancelable.get(token):
            task.cancel()

    async def _run(self, order: Begin) -> None:
        task = asyncio.current_task()
        assert task is not None
        if self._work.can_cancel(order.target):
            self._cancelable[order.token] = task
        current_run.set(order.run)
        attempt = self._work.attempt(order.target, Raw(order.payload), order.run, self._threads)
        report = await (_traced(attempt, order) if self._is_traced else attempt)
        self._cancelable.pop(order.token, None)
        self._tasks.remove(task)
        del self._runs[order.token]
        if not self._reports:
            self._loop.call_soon(self._send_reports)
        self._reports.append((order.token, report))

    def _send_reports(self) -> None:
        reports, self._reports = self._reports, []
        self._parent.send_bytes(msgpack.encode(reports))


async def _traced(attempt: Awaitable[Report], order: Begin) -> Report:
    with tracing.attempting(order.target, order.run) as note:
        report = await attempt
        note(report.outcome, report.error)
    return report


def _die() -> NoReturn:
    sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)
    raise SystemExit

"""The processes that run handlers, as their parent sees them."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Final

from msgspec import msgpack

from dueline.metrics import WorkerMetrics
from dueline.settings import Settings
from dueline.worker import child
from dueline.worker.call import Report
from dueline.worker.child import Order
from dueline.worker.events import Events
from dueline.worker.work import Work

# A process that dies before it is ready would otherwise be started again without pause.
_RESTART_S: Final = 1.0
_LAST_WORDS_S: Final = 3.0

log = logging.getLogger("dueline.worker")


class Process:
    """Both directions have a thread, so that a child that is not listening can never block its parent."""

    def __init__(self, pool: "Pool", events: Events, arguments: tuple[Work, Settings, int]) -> None:
        self.is_ready = False
        self.is_retired = False
        """It takes no new work, and is killed once it has none."""
        self.tokens: set[str] = set()
        self.orders: list[Order] = []
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=child.main, args=(theirs, *arguments), name="dueline-handlers")
        self._process.start()
        theirs.close()
        assert self._process.pid is not None
        self._pid = self._process.pid
        self._outgoing: SimpleQueue[bytes | None] = SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read, args=(pool, events), daemon=True).start()

    def flush(self) -> None:
        if self.orders:
            self._outgoing.put(msgpack.encode(self.orders))
            self.orders.clear()

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def kill(self) -> None:
        """With all that its handlers have started, which would otherwise keep the pipe open."""
        self._process.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)

    def dismiss(self) -> None:
        """Lets it send off its last spans and output."""
        if self.is_ready and not self.tokens:
            self._outgoing.put(msgpack.encode([]))
            wait([self._process.sentinel], _LAST_WORDS_S)

    def end(self) -> str:
        """Kills it if need be, and says how it ended."""
        self.kill()
        self._process.join()
        self._outgoing.put(None)
        status = self._process.exitcode or 0
        return f"exited with status {status}" if status >= 0 else f"was killed by {signal.Signals(-status).name}"

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            while message := self._outgoing.get():
                self._connection.send_bytes(message)

    def _read(self, pool: "Pool", events: Events) -> None:
        with contextlib.suppress(EOFError, OSError):
            while self._connection in wait([self._connection, self._process.sentinel]):
                events.post(pool.on_reports, self, child.decode_reports(self._connection.recv_bytes()))
        wait([self._process.sentinel], 1)
        events.post(pool.on_exit, self)


class Pool:
    def __init__(
        self,
        events: Events,
        arguments: tuple[Work, Settings, int],
        size: int,
        on_report: Callable[[str, Report], None],
    ) -> None:
        self._events = events
        self._arguments = arguments
        self._slots_each = arguments[2]
        self._size = size
        self._on_report = on_report
        self._processes: list[Process] = []
        self._start_at_s = 0.0

    @property
    def is_ready(self) -> bool:
        return bool(self._usable())

    def free_slots(self) -> int:
        return sum(self._slots_each - len(each.tokens) for each in self._usable())

    def least_busy(self) -> Process:
        return min(self._usable(), key=lambda each: len(each.tokens))

    def tend(self) -> None:
        """Replace the processes that have died or been retired."""
        for process in self._processes:
            if (process.is_retired and not process.tokens) or not process.is_alive:
                process.kill()
        missing = self._size - sum(not each.is_retired for each in self._processes)
        if missing and time.monotonic() >= self._start_at_s:
            self._processes += [Process(self, self._events, self._arguments) for _ in range(missing)]

    def flush(self) -> None:
        for process in self._processes:
            process.flush()

    def close(self) -> None:
        for process in self._processes:
            process.dismiss()
            process.end()

    def on_reports(self, process: Process, reports: list[tuple[str, Report]]) -> None:
        process.is_ready = True
        for token, report in reports:
            if token in process.tokens:
                self._on_report(token, report)

    def on_exit(self, process: Process) -> None:
        self._processes.remove(process)
        how = process.end()
        if not process.is_ready:
            self._start_at_s = time.monotonic() + _RESTART_S
        if not process.is_retired:
            WorkerMetrics().deaths.inc()
            log.warning("A process that runs handlers %s, and is replaced", how)
        for token in list(process.tokens):
            self._on_report(token, Report("failed", f"the process that ran the handler {how}"))

    def _usable(self) -> list[Process]:
        return [each for each in self._processes if each.is_ready and not each.is_retired]

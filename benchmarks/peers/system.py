"""What the works need of a system."""

import contextlib
import os
import signal
import sys
from itertools import islice
from typing import NamedTuple

from tests.support.databases import Postgres, Redis
from tests.support.processes import Server

URL = "BENCH_URL"
"""The variable that tells a worker where its server is."""


class Servers(NamedTuple):
    kafka: str
    redis: Redis
    postgres: Postgres


class System(contextlib.ExitStack):
    """Each begins empty. It has `submit(due_times)`, which returns once all are stored, and whichever it can of these:

    - `start_worker()` and `has_acknowledged(count)`, to run handlers.
    - `open_consumer()`, whose result takes a count and returns once it has decoded that many due tasks.
    """

    name: str
    share = 1.0
    """Of each work's tasks. A slower system gets fewer, so that no run takes minutes."""

    def __init__(self, servers, folder):
        super().__init__()
        self.servers, self.folder = servers, folder

    def serve(self, *words):
        self.callback(_kill_with_children, Server([sys.executable, "-m", *words], self.folder / "worker.log"))


def _kill_with_children(server):
    assert server.is_alive, server.log
    os.killpg(server.pid, signal.SIGKILL)
    server.await_exit()


def batches(items, size=1_000):
    items = iter(items)
    while batch := list(islice(items, size)):
        yield batch

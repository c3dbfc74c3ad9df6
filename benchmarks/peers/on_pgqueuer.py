"""One process on asyncpg and uvloop, with durable tables. It submits by the thousand, and takes by the hundred."""

import asyncio
import os
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import PgQueuer, Queries

from benchmarks.peers.payloads import handle, new_task
from benchmarks.peers.system import URL, System, batches
from benchmarks.rig import now_ms


class OnPgqueuer(System):
    name, share = "pgqueuer", 0.5

    def __init__(self, servers, folder):
        super().__init__(servers, folder)
        os.environ[URL] = servers.postgres.new_url()
        self._run = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop)).run
        self._connection = self._run(asyncpg.connect(os.environ[URL]))
        self.callback(lambda: self._run(self._connection.close()))
        self._queries = Queries.from_asyncpg_connection(self._connection)
        self._run(self._queries.install())

    def submit(self, due_times):
        for batch in batches(due_times):
            payloads, sent_ms = [new_task(due_ms)[1].encode() for due_ms in batch], now_ms()
            delays = [timedelta(milliseconds=due_ms - sent_ms) for due_ms in batch]
            self._run(self._queries.enqueue(["work"] * len(batch), payloads, [0] * len(batch), delays))

    def start_worker(self):
        self.serve(__name__)

    def has_acknowledged(self, _count):
        return not self._run(self._connection.fetchval("SELECT EXISTS (SELECT FROM pgqueuer)"))


async def _work():
    queuer = PgQueuer.from_asyncpg_connection(await asyncpg.connect(os.environ[URL]))

    @queuer.entrypoint("work")
    async def work(job):
        handle(job.payload.decode())

    await queuer.run(batch_size=100)


if __name__ == "__main__":
    uvloop.run(_work())

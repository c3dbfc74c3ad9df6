"""A process for each core, with the wide prefetch that Celery's guide advises for short tasks, and no results."""

import os
from datetime import UTC, datetime

from celery import Celery
from redis import Redis

from benchmarks.peers.payloads import handle, new_task
from benchmarks.peers.system import URL, System

app = Celery(broker=os.environ.get(URL))
app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=128)
work = app.task(handle, name="work")


class OnCelery(System):
    name, share = "Celery", 0.05

    def __init__(self, servers, folder):
        super().__init__(servers, folder)
        app.conf.broker_url = os.environ[URL] = servers.redis.url
        self._redis = self.enter_context(Redis.from_url(servers.redis.url))

    def submit(self, due_times):
        with app.producer_or_acquire() as producer:
            for due_ms in due_times:
                task_id, payload = new_task(due_ms)
                eta = datetime.fromtimestamp(due_ms / 1000, UTC)
                work.apply_async([payload], task_id=task_id, eta=eta, producer=producer)

    def start_worker(self):
        self.serve("celery", "--app", __name__, "worker", "--without-gossip", "--without-mingle", "--without-heartbeat")

    def has_acknowledged(self, _count):
        return not self._redis.exists("celery", "unacked")

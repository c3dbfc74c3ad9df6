"""Dramatiq's defaults: a process for each core, with eight threads each."""

import math
import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.peers.payloads import handle, new_task
from benchmarks.peers.system import URL, System
from benchmarks.rig import now_ms


def connect():
    dramatiq.set_broker(RedisBroker(url=os.environ[URL]))
    return dramatiq.actor(handle, actor_name="work")


class OnDramatiq(System):
    name, share = "Dramatiq", 0.1

    def __init__(self, servers, folder):
        super().__init__(servers, folder)
        os.environ[URL] = servers.redis.url
        self._work = connect()

    def submit(self, due_times):
        for due_ms in due_times:
            self._work.send_with_options(args=(new_task(due_ms)[1],), delay=max(1, math.ceil(due_ms - now_ms())))

    def start_worker(self):
        self.serve("dramatiq", f"{__name__}:connect")

    def has_acknowledged(self, _count):
        return not self._work.broker.do_qsize("default")

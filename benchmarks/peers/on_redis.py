"""The ceiling: a bare sorted set, with no acknowledgements, retries or priorities."""

import time

from msgspec import json
from redis import Redis

from benchmarks.peers.payloads import new_task
from benchmarks.peers.system import System, batches
from benchmarks.rig import now_ms

_MOVE_DUE = """
local ids = redis.call('ZRANGE', 'timers', '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 1000)
if #ids > 0 then
    redis.call('RPUSH', 'ready', unpack(redis.call('HMGET', 'tasks', unpack(ids))))
    redis.call('HDEL', 'tasks', unpack(ids))
    redis.call('ZREM', 'timers', unpack(ids))
end
return #ids
"""


class RedisLoop(System):
    name = "Redis loop"

    def __init__(self, servers, folder):
        super().__init__(servers, folder)
        self._redis = self.enter_context(Redis.from_url(servers.redis.url))

    def submit(self, due_times):
        for batch in batches(due_times):
            tasks, timers = {}, {}
            for due_ms in batch:
                task_id, payload = new_task(due_ms)
                tasks[task_id] = json.encode({"task_id": task_id, "execute_at": due_ms, "payload": payload})
                timers[task_id] = due_ms
            self._redis.pipeline().hset("tasks", mapping=tasks).zadd("timers", timers).execute()

    def open_consumer(self):
        move_due = self._redis.register_script(_MOVE_DUE)

        def consume(count):
            seen = set()
            while len(seen) < count:
                if move_due(args=[int(now_ms())]):
                    seen.update(json.decode(each)["task_id"] for each in self._redis.lpop("ready", 1_000))
                else:
                    time.sleep(0.001)

        return consume

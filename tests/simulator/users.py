"""Applications and workers, each with a producer of its own."""

import zlib
from dataclasses import dataclass

from confluent_kafka import murmur2
from msgspec import json

from tests.simulator.schedules import CRON_PERIODS_MS, SCHEDULE_IDS, SCHEDULES_QUEUE
from tests.simulator.ties import TENANT, is_alert

STALE_MS_MAX = 1_500
QUEUES = ("default", "work")
GARBAGE = (
    None,
    b"",
    b"hello",
    b"[]",
    b"\xff\xfe",
    b'{"type":"schedule"}',
    b'{"type":"schedule","task_id":"t1","payload":' + b"[" * 200 + b"]" * 200 + b"}",
    b'{"type":"layout","previous":1,"count":99}',
    b'{"type":"rows","sender":0,"rows":["AAAA"]}',
    b'{"type":"pulled","sender":0,"claim":[2,9,9],"done":true}',
)


class Producer:
    """It notices new partitions after a while. With CRC32 it sends most commands to the wrong one.

    It stores some records again. Its serials are out of order, as those of records that overtake each other are.
    """

    def __init__(self, world, name, is_murmur2):
        self.name, self.is_murmur2 = name, is_murmur2
        self.size = world.cluster.size
        self._world = world
        self._refresh_at_ms = world.cluster.now_ms
        self._stored = []

    def on_growth(self):
        now_ms = self._world.cluster.now_ms
        self._refresh()
        if self._refresh_at_ms <= now_ms:
            self._refresh_at_ms = now_ms + self._world.chance.choice((1, 200, STALE_MS_MAX))

    def known_size(self):
        self._refresh()
        return self.size

    def send(self, kind, **fields):
        self._refresh()
        key = fields.get("task_id", "").encode()
        number = murmur2(key, self.size) if self.is_murmur2 else zlib.crc32(key) % self.size
        return self.send_to(number, kind, **fields)

    def send_to(self, number, kind, **fields):
        world, oracle, stored = self._world, self._world.oracle, self._stored
        if world.happens(0.05):
            for each in stored[-3:]:
                world.cluster.produce(each.partition, each.value, serial=each.serial)
        command = {"type": kind, **fields, "reply_to": "oracle", "command_id": str(len(oracle.sent))}
        serial = b"%016x:%d" % (zlib.crc32(self.name.encode()), 50 * (len(stored) ^ 1))
        stored.append(world.cluster.produce(number, json.encode(command), serial=serial))
        return oracle.on_sent(self, command, stored[-1])

    def _refresh(self):
        if self._world.cluster.now_ms >= self._refresh_at_ms:
            self.size = self._world.cluster.size


class Application:
    """It uses few ids, and goes back to its last ones, so that its commands race with each other and with timers."""

    def __init__(self, world, producer):
        self.producer = producer
        self._world, self._chance = world, world.chance
        self._recent = [self._any_task()]

    def act(self):
        chance, send = self._chance, self.producer.send
        draw = chance.random()
        task = chance.choice(self._recent[-3:]) if chance.random() < 0.6 else self._any_task()
        if draw < 0.45:
            self.schedule(chance.choice((0, 100, 300, 600, 1_500, 4_000)))
        elif draw < 0.62:
            send("cancel", **task, interrupt=chance.random() < 0.2)
        elif draw < 0.80:
            send("reschedule", **task, delay_ms=chance.choice((0, 200, 1_000)), priority=chance.choice((None, 2)))
        elif draw < 0.90:
            send("get", **task)
        elif draw < 0.93:
            send("retry", **task)
        elif draw < 0.96:
            send(chance.choice(("pause_queue", "resume_queue", "resume_queue")), queue=chance.choice(QUEUES))
        elif draw < 0.98:
            self.producer.send_to(chance.randrange(self._world.cluster.size), "inspect")
        else:
            cluster = self._world.cluster
            self._world.oracle.on_garbage(cluster.produce(chance.randrange(cluster.size), chance.choice(GARBAGE)))

    def schedule(self, delay_ms):
        chance, task = self._chance, self._any_task()
        self._recent.append(task)
        if chance.random() < 0.15:  # These recur word for word.
            self.producer.send("schedule", **task, delay_ms=chance.choice((500, 500, 700)), idempotency_key="key")
            return
        fields = {"priority": chance.randrange(3), "queue": chance.choice(QUEUES), "payload": chance.randrange(10**6)}
        if fields["payload"] % 5 == 0:
            fields["payload"] = f"{fields['payload']}, large enough to be stored apart. " * 15
        if chance.random() < 0.5:
            fields["delay_ms"] = delay_ms
        else:  # Rounded, so that many fall due together.
            fields["execute_at"] = (self._world.cluster.now_ms + delay_ms) // 500 * 500
        if chance.random() < 0.45:
            fields["target"] = {"type": "handler", "name": "work"}
            fields["lease_ms"] = chance.choice((600, 1_500))
            fields["retry"] = {"max_attempts": chance.randint(1, 3), "initial_ms": 200}
        elif chance.random() < 0.3:
            fields["target"] = {"type": "message", "topic": "orders", "key": "{tenant}/{task_id}".format(**task)}
        if chance.random() < 0.1:
            fields["start_within_ms"] = chance.choice((50, 1_000))
        if chance.random() < 0.2:
            fields["on_conflict"] = "replace"
        self.producer.send("schedule", **task, **fields)

    def _any_task(self):
        return {"tenant": self._chance.choice(("a", "a", "b")), "task_id": f"t{self._chance.randrange(30)}"}


class Planner:
    """It declares a few short-lived schedules, and meddles with some."""

    def __init__(self, world, producer):
        self.producer = producer
        self._world, self._chance = world, world.chance
        self._declared = {}

    def act(self):
        chance, send = self._chance, self.producer.send
        task_id = chance.choice(SCHEDULE_IDS)
        task = {"tenant": "a", "task_id": task_id}
        kind = chance.choice(("schedule", "schedule", "again", "get", "trigger"))
        if task_id in SCHEDULE_IDS[:2] and chance.random() < 0.6:
            kind = chance.choice(("edit", "pause", "resume", "resume", "reschedule", "cancel"))
        if kind == "again" and task_id in self._declared:
            send("schedule", **task, **self._declared[task_id], on_conflict="replace")
        elif kind in ("schedule", "again", "edit"):
            fields = self._declared[task_id] = self._any_schedule()
            send("schedule", **task, **fields, on_conflict="replace" if kind == "edit" else "reject")
        elif kind == "reschedule":
            send(kind, **task, delay_ms=chance.choice((0, 700)))
        else:
            send(kind, **task, **({"interrupt": chance.random() < 0.5} if kind == "cancel" else {}))

    def _any_schedule(self):
        chance, now_ms = self._chance, self._world.cluster.now_ms
        fields = chance.choice(({"every_ms": 300}, {"every_ms": 700}, {"cron": chance.choice(list(CRON_PERIODS_MS))}))
        fields |= {
            "queue": SCHEDULES_QUEUE,
            "start_at": now_ms + chance.randint(-500, 500),
            "end_at": now_ms + chance.choice((2_500, 8_000)),
            "max_runs": chance.choice((None, None, 4)),
            "jitter_ms": chance.choice((0, 0, 100, 5_000)),
            "overlap": chance.choice(("skip", "buffer", "cancel_previous", "allow")),
            "misfire": chance.choice(("run_once", "run_all", "skip")),
            "start_within_ms": chance.choice((None, None, None, 300)),
            "payload": chance.choice((1, 1, "too large to share a record " * 1_500)),
        }
        if chance.random() < 0.6:
            retry = {"max_attempts": chance.randint(1, 2), "initial_ms": 200}
            fields |= {"target": {"type": "handler", "name": "work"}, "lease_ms": 600, "retry": retry}
        return fields


class Builder:
    """It sends tasks that share a few keys and wait for each other, and meddles with them."""

    def __init__(self, world, producer):
        self.producer = producer
        self._chance, self._tasks, self._count = world.chance, world.oracle.ties.tasks, 0

    def act(self):
        chance, draw = self._chance, self._chance.random()
        recent = {"tenant": TENANT, "task_id": f"g{self._count - chance.randrange(8)}"}
        if draw < 0.55:
            self._count += 1
            self._schedule(f"g{self._count}", **self._any_ties())
        elif draw < 0.7:
            burst = {"on_conflict": "debounce", "max_delay_ms": 400, "limits": [{"key": "bursts", "concurrency": 1}]}
            self._schedule(f"burst{chance.randrange(2)}", **burst, **self._any_work())
        elif draw < 0.8:
            self.producer.send("reschedule", **recent, delay_ms=chance.choice((0, 200)), priority=chance.randrange(3))
        elif draw < 0.85:
            self.retry_failed()
        else:
            self.producer.send(chance.choice(("retry", "get", "cancel")), **recent)

    def retry_failed(self):
        for task in [each for each in self._tasks.values() if each.state == "failed" and each.task_id[0] == "g"]:
            self.producer.send("retry", tenant=TENANT, task_id=task.task_id)

    def _schedule(self, task_id, **fields):
        fields |= {"delay_ms": self._chance.choice((0, 0, 200)), "payload": self._chance.randrange(10**6)}
        self.producer.send("schedule", tenant=TENANT, task_id=task_id, queue=SCHEDULES_QUEUE, **fields)

    def _any_work(self):
        retry = {"max_attempts": self._chance.choice((1, 1, 2)), "initial_ms": 200}
        return {"target": {"type": "handler", "name": "work"}, "lease_ms": 600, "retry": retry}

    def _any_ties(self):
        chance = self._chance
        fields = {"priority": chance.randrange(3)} | (self._any_work() if chance.random() < 0.7 else {})
        limits = [{"key": "slow", "rate": 2, "per_ms": 1_500}, {"key": "fast", "rate": 12, "per_ms": 2_000}]
        if "target" in fields:
            limits += [{"key": key, "concurrency": chance.choice((1, 1, 1, 2))} for key in ("left", "right")]
        fields["limits"] = chance.sample(limits, chance.randint(0, len(limits) - 1))
        if (
            chance.random() < 0.4
        ):  # An odd one names only even ones, some of which are still to come. So no cycle forms.
            others = (
                range(self._count - 5, self._count + 4, 2)
                if self._count % 2
                else range(self._count - 6, self._count, 2)
            )
            fields["after"] = [f"g{each}" for each in chance.sample(others, chance.randint(1, 2))]
            fields["if_failed"] = chance.choice(("fail", "fail", "run"))
        if chance.random() < 0.15:
            fields["start_within_ms"] = 700
        if chance.random() < 0.3:
            fields["on_failure"] = "work"
        return fields


@dataclass
class Attempt:
    run: dict
    start: object
    end_at_ms: int
    beats: bool
    beat_at_ms: int = 0


class Worker:
    """It follows the public protocol. Some attempts go silent and report late, and it may die with all it holds."""

    def __init__(self, world, producer):
        self.producer = producer
        self._world, self._chance = world, world.chance
        self._attempts = []

    def die(self):
        self._attempts.clear()

    def on_commit(self, _cycle):
        pass

    def act(self):
        world, chance, offers = self._world, self._chance, self._world.offers
        while offers and not world.happens(0.5):
            # An offer may be read twice.
            offer = offers[0] if world.happens(0.1) else offers.popleft()
            run = {"tenant": offer.tenant, "task_id": offer.task_id, "run_id": offer.run_id}
            end_at_ms = world.cluster.now_ms + chance.choice((0, 300, 2_000, 4_000)) * world.happens(1)
            self._attempts.append(Attempt(run, self.producer.send("start", **run), end_at_ms, not world.happens(0.25)))
        self._attempts = list(filter(self._carry_on, self._attempts))
        if world.happens(0.01):
            window = {"type": "window", "queue": chance.choice(QUEUES), "size": chance.choice((1, 2, 50))}
            world.cluster.produce(chance.randrange(world.cluster.size), json.encode(window))

    def _carry_on(self, attempt):
        grant, now_ms = attempt.start.reply, self._world.cluster.now_ms
        if grant is None or not grant.ok:
            return grant is None
        if now_ms >= attempt.end_at_ms:
            outcome = self._chance.choice(("succeeded", "succeeded", "failed", "released"))
            outcome = "succeeded" if is_alert(attempt.run["task_id"]) else outcome
            self.producer.send("finish", **attempt.run, lease_token=grant.lease_token, outcome=outcome)
            return False
        if attempt.beats and now_ms >= attempt.beat_at_ms:
            attempt.beat_at_ms = now_ms + grant.lease_ms // 2
            self.producer.send("heartbeat", **attempt.run, lease_token=grant.lease_token)
        return True

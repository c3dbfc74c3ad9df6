"""One history: break things, heal them, and demand that the system drains."""

import re
import traceback
from collections import deque
from random import Random
from typing import NamedTuple

from dueline.core import Budget, Policy, read_checkpoint
from dueline_topics import Names, Offer
from dueline_topics.allowance import AllowedTopics
from tests.simulator.agent import Agent
from tests.simulator.history import FAULT, History
from tests.simulator.kafka import Kafka
from tests.simulator.oracle import Oracle
from tests.simulator.users import QUEUES, STALE_MS_MAX, Application, Planner, Producer, Worker
from tests.simulator.violation import Violation, require

_NOISE = re.compile(r", \w+=(None|<msgspec.Raw [^>]*>)")
_START_MS = 100_000 * 10**7
_DAY_MS = 86_400_000
_OUTAGE_MS = 63_000
_SKEW_MS_MAX = 250
_STEPS_WITH_FAULTS = (150, 250, 500)
_STEPS_TO_DRAIN_MAX = 4_000


class World:
    def __init__(self, seed):
        chance = self.chance = Random(seed)
        self.kafka = Kafka(_START_MS)
        self.history = History(self.kafka)
        self.offers = deque()
        self.policy = Policy(
            _DAY_MS,
            _DAY_MS,
            _DAY_MS,
            resize_grace_ms=STALE_MS_MAX + 2 * _SKEW_MS_MAX + 1,
            topics=AllowedTopics(Names("dueline"), ["*"]),
        )
        # So small that most things spill, page or take several cycles.
        sizes = [chance.choice((2, 5, 1_000)) for _ in range(6)]
        timers, ready, page, transit, moves, changes = sizes
        self.budget = Budget(
            timers, ready, 2_000, 1_000, page, transit, moves, 2 * changes, chance.choice((200, 10**6))
        )
        self._is_healed = False
        self._skew_ms = chance.choice((0, 0, _SKEW_MS_MAX))
        self._fault_rate = chance.choice((0.005, 0.02, 0.05))
        self._is_hasty = chance.random() < 0.3
        self.oracle = Oracle(self.kafka, self.history, self._skew_ms)
        for _ in range(chance.randint(1, 3)):
            self.kafka.add_partition(self._any_skew_ms())
        self._agents = [Agent(name, self) for name in "ABC"]
        self._applications = [Application(self, Producer(self, f"app{n}", is_murmur2=n < 3)) for n in range(4)]
        self._planner = Planner(self, Producer(self, "planner", is_murmur2=True))
        self._workers = [Worker(self, Producer(self, f"worker{n}", is_murmur2=True)) for n in range(2)]

    def happens(self, probability):
        """For mishaps, of which a healed world has none."""
        return not self._is_healed and self.chance.random() < probability

    def on_commit(self, seat):
        self.oracle.on_commit(seat)
        self.offers += [each for _, each, _ in seat.unsent.executions if isinstance(each, Offer)]

    def stall(self, agent):
        """For long enough to be put out of the group."""
        self.history.note(FAULT, "agent {} stalls between its fence and its commit", agent.name)
        agent.asleep_until_ms = self.kafka.now_ms + 400
        self.kafka.members.discard(agent.name)
        self.kafka.rebalance(self.chance)

    def run(self):
        for _ in range(self.chance.choice((0, 25))):
            self._applications[0].schedule(self.chance.randrange(15_000))
        for _ in range(self.chance.choice(_STEPS_WITH_FAULTS)):
            if self.happens(self._fault_rate):
                self._break_something()
            if self.happens(0.015):
                self._grow()
            if self.happens(0.6):
                self.chance.choice(self._applications).act()
            if self.happens(0.08):
                self._planner.act()
            self._step(self.chance.choice((0, 5, 30, 60)))
        self._heal_and_drain()
        self._forget_everything()

    def _step(self, step_ms):
        self.kafka.advance(step_ms)
        for agent in self._agents:
            if not self.happens(0.25):
                agent.step()
        self.chance.choice(self._workers).act()

    def _break_something(self):
        chance, kafka, agent = self.chance, self.kafka, self.chance.choice(self._agents)
        fault = chance.choice(("crash", "lost disk", "freeze", "freeze", "rebalance", "clock step", "dead worker"))
        if self.happens(0.03):
            self.history.note(FAULT, "nothing runs for over a minute")
            kafka.advance(_OUTAGE_MS)
        self.history.note(FAULT, "{}, at agent {}", fault, agent.name)
        if fault in ("crash", "lost disk", "freeze"):
            agent.asleep_until_ms = kafka.now_ms + chance.choice((100, 700, 2_500))
            if fault != "freeze":
                agent.crash(loses_disk=fault == "lost disk")
            if chance.random() < 0.6:
                kafka.members.discard(agent.name)
                kafka.rebalance(chance)
        elif fault == "rebalance":
            kafka.rebalance(chance, chance.choice((0, 0.5)))
        elif fault == "clock step":
            kafka.skews_ms[chance.randrange(kafka.size)] = self._any_skew_ms()
        else:
            chance.choice(self._workers).die()

    def _grow(self):
        kafka, layouts = self.kafka, self.oracle.layouts
        if kafka.size > 6 or not (self._is_hasty or layouts.is_settled_at(kafka.size)):
            return
        size = kafka.size + self.chance.randint(1, 3)
        self.history.note(FAULT, "the topic grows from {} to {}", kafka.size, size)
        layouts.on_growth(kafka.size, size)
        for user in (*self._applications, self._planner, *self._workers):
            user.producer.on_growth()
        while kafka.size < size:
            kafka.add_partition(self._any_skew_ms())
        kafka.rebalance(self.chance)

    def _any_skew_ms(self):
        return self.chance.randint(-self._skew_ms, self._skew_ms)

    def _heal_and_drain(self):
        self._is_healed = True
        self.history.note(FAULT, "everything is healed")
        for step in range(_STEPS_TO_DRAIN_MAX):
            if step % 100 == 0:  # Again and again, since a forwarded pause can come later.
                for queue in QUEUES:
                    self._applications[0].producer.send_to(0, "resume_queue", queue=queue)
                for tenant, task_id in self.oracle.schedules.paused():
                    self._planner.producer.send("resume", tenant=tenant, task_id=task_id)
            self._step(self.chance.choice((10, 50 + step)))
            if step % 5 == 0 and self.oracle.unfinished() is None:
                return
        raise self.oracle.unfinished()

    def _forget_everything(self):
        """Once the ended tasks have had their time, no row, index entry or count may be left."""
        self.offers.clear()
        for worker in self._workers:
            worker.die()
        self.kafka.advance(2 * _DAY_MS)
        for _ in range(200):
            self._step(1_000)
            owners = {agent.name: agent for agent in self._agents}
            stores = [owners[owner].stores[number] for number, owner in self.kafka.owners.items()]
            if not (left := [key for store in stores for key in store.scan(b"d", b"s", 1) + store.scan(b"t", b"u", 1)]):
                break
        require(not left, "leaks", "these keys are never removed", left)
        offered = [gate.offered for store in stores for gate in read_checkpoint(store).gates.values()]
        require(not any(offered), "leaks", "windows still count offers", offered)


class Failure(NamedTuple):
    promise: str
    report: str


def simulate(seed):
    """A `Failure`, or None."""
    world = World(seed)
    try:
        world.run()
    except Violation as violation:
        promise, name, cause = violation.promise, violation.name, str(violation)
    except Exception:
        promise, name, cause = "no crash", None, traceback.format_exc()
    else:
        return None
    ending = [f"Seed {seed} failed. {cause}", f'Repeat it with: make simulate ARGS="--seed {seed}"']
    report = "\n".join(world.history.lines(name) + ending)
    return Failure(promise, _NOISE.sub("", report))

"""One history: break things, heal them, and demand that the system drains."""

import logging
import re
import traceback
from collections import deque
from dataclasses import replace
from datetime import timedelta
from random import Random
from typing import NamedTuple

from greenlet import getcurrent

from dueline.core.policy import Budget
from dueline.core.tasks import read_checkpoint
from dueline.settings import Settings
from dueline_topics import Offer
from dueline_topics.presence import holders
from tests.simulator.cluster import Cluster
from tests.simulator.cycles import cycles_of
from tests.simulator.history import FAULT, History
from tests.simulator.machine import Machine
from tests.simulator.oracle import Oracle
from tests.simulator.python_worker import PythonWorker
from tests.simulator.users import QUEUES, STALE_MS_MAX, Application, Builder, Planner, Producer, Worker
from tests.simulator.violation import Violation, require

CRASH = "no crash"
_NOISE = re.compile(r", \w+=(None|<msgspec.Raw [^>]*>)")
_START_MS = 100_000 * 10**7
_DAY_MS = 86_400_000
_OUTAGE_MS = 63_000
_SKEW_MS_MAX = 250
_STEPS_WITH_FAULTS = (150, 250, 500)
_STEPS_TO_DRAIN_MAX = 4_000
# An agent that is mute goes on running partitions that others have taken, and one that is deaf does not hear of it.
_TROUBLES = ("muteness", "deafness", "a cut link")
_ROWS_AND_INDEXES = ((b"b", b"c"), (b"d", b"s"), (b"t", b"u"))
_WORKERS = ((Worker, Worker), (PythonWorker, PythonWorker), (Worker, PythonWorker), (PythonWorker,))
_SETTINGS = Settings(
    keep_finished=timedelta(days=1),
    keep_failed=timedelta(days=1),
    resize_grace=timedelta(milliseconds=STALE_MS_MAX + 2 * _SKEW_MS_MAX + 1),
    allow_topics=("*",),
    failover_after=timedelta(milliseconds=600),
)


class World:
    def __init__(self, seed):
        chance = self.chance = Random(seed)
        self.thread = getcurrent()
        self.settings = replace(_SETTINGS, standbys=chance.choice((0, 1, 1, 2)))
        self.cluster = Cluster(_SETTINGS.names, _START_MS, self._on_commit)
        self.history = History(self.cluster)
        self.offers = deque()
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
        self.oracle = Oracle(self.cluster, self.history, self._skew_ms)
        for _ in range(chance.randint(1, 3)):
            self.cluster.add_partition(self._any_skew_ms())
        self.cluster.others_size = self.cluster.size
        self._machines = [Machine(letter, self) for letter in "ABC"]
        self._sizes_known = {}
        self._applications = [Application(self, Producer(self, f"app{n}", is_murmur2=n < 3)) for n in range(4)]
        self._planner = Planner(self, Producer(self, "planner", is_murmur2=True))
        self._builder = Builder(self, Producer(self, "builder", is_murmur2=True))
        self._has_ties = seed // len(_WORKERS) % 2 == 0
        kinds = _WORKERS[seed % len(_WORKERS)]
        self._workers = [kind(self, Producer(self, f"worker{n}", is_murmur2=True)) for n, kind in enumerate(kinds)]

    def happens(self, probability):
        """For mishaps, of which a healed world has none."""
        return not self._is_healed and self.chance.random() < probability

    def stall(self, machine):
        """For long enough to be taken for dead."""
        self.history.note(FAULT, "{} stalls between its fence and its commit", machine.agent_name)
        machine.asleep_until_ms = self.cluster.now_ms + 1_500

    def close(self):
        for machine in self._machines:
            machine.process.kill()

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
            if self._has_ties and self.happens(0.2):
                self._builder.act()
            self._step(self.chance.choice((0, 5, 30, 60)))
        self._heal_and_drain()
        self._forget_everything()

    def _on_commit(self, transaction):
        for cycle in cycles_of(transaction, self.settings.names):
            self.oracle.on_commit(cycle)
            self.offers += [each for each in cycle.executions if isinstance(each, Offer)]
            for worker in self._workers:
                worker.on_commit(cycle)
            if cycle.number == 0:
                self._check_that_new_partitions_are_informed(transaction.agent)

    def _check_that_new_partitions_are_informed(self, agent):
        """Of a size that this agent had been told of by its last commit for partition 0."""
        [admin] = [each.kafka.admin for each in self._machines if each.agent_name == agent]
        known, self._sizes_known[admin] = self._sizes_known.get(admin, 0), admin.reported_size
        require(known <= self.oracle.layouts.informed, "resize", "a new partition was left without a layout")

    def _step(self, step_ms):
        self.cluster.advance(step_ms)
        for machine in self._machines:
            if not self.happens(0.25):
                machine.step()
        self.chance.choice(self._workers).act()

    def _break_something(self):
        chance, cluster, machine = self.chance, self.cluster, self.chance.choice(self._machines)
        fault = chance.choice(("crash", "lost disk", "freeze", "freeze", *_TROUBLES, "clock step", "dead worker"))
        if self.happens(0.03):
            self.history.note(FAULT, "nothing runs for over a minute")
            cluster.advance(_OUTAGE_MS)
        self.history.note(FAULT, "{}, at {}", fault, machine.agent_name)
        if fault in ("crash", "lost disk", "freeze"):
            machine.asleep_until_ms = cluster.now_ms + chance.choice((100, 1_200, 2_500))
            if fault != "freeze":
                machine.crash(loses_disk=fault == "lost disk")
        elif fault in _TROUBLES:
            for trouble in {fault, chance.choice(_TROUBLES)}:
                machine.process.troubles_until_ms[trouble] = cluster.now_ms + 2_500
        elif fault == "clock step":
            cluster.skews_ms[chance.randrange(cluster.size)] = self._any_skew_ms()
        else:
            chance.choice(self._workers).die()

    def _grow(self):
        cluster, layouts = self.cluster, self.oracle.layouts
        if cluster.size > 6 or not (self._is_hasty or layouts.is_settled_at(cluster.size)):
            return
        size = cluster.size + self.chance.randint(1, 3)
        self.history.note(FAULT, "the topic grows from {} to {}", cluster.size, size)
        layouts.on_growth(cluster.size, size)
        for user in (*self._applications, self._planner, *[self._builder] * self._has_ties, *self._workers):
            user.producer.on_growth()
        while cluster.size < size:
            cluster.add_partition(self._any_skew_ms())
        if self.chance.random() < 0.7:  # As `dueline scale` does. Otherwise an agent must grow the other topics.
            cluster.others_size = size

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
            if self._has_ties and step in (60, 120):
                self._builder.retry_failed()
            self._step(self.chance.choice((10, 50 + step)))
            if step % 5 == 0 and self.oracle.unfinished() is None:
                return
        raise self.oracle.unfinished()

    def _forget_everything(self):
        """Once the ended tasks have had their time, no row, index entry or count may be left."""
        self.offers.clear()
        for worker in self._workers:
            worker.die()
        self.cluster.advance(2 * _DAY_MS)
        for _ in range(500):
            self._step(1_000)
            agents = [machine.presence() for machine in self._machines]
            disks = {machine.agent_name: machine.disk.stores for machine in self._machines}
            stores = [disks[each.agent][number] for number, each in holders(agents).items()]
            standbys = [disks[each.agent][number] for each in agents for number in each.warm]
            left = None
            if (len(stores), len(standbys)) == (self.cluster.size, self.cluster.size * self.settings.standbys):
                # A standby that once ran the partition keeps that time's shared deadlines until it runs it again.
                kept = [key for key in _keys_in(standbys) if not (key.startswith(b"g") or key.endswith(b"batch"))]
                if not (left := _keys_in(stores) + kept):
                    break
        require(left is not None, "placement", "it never settles with a holder and the standbys for each", agents)
        require(not left, "leaks", "these keys are never removed", left)
        offered = [queue.offered for store in stores for queue in read_checkpoint(store).queues.values()]
        require(not any(offered), "leaks", "windows still count offers", offered)


def _keys_in(stores):
    return [key for store in stores for span in _ROWS_AND_INDEXES for key in store.scan(*span, 100)]


class Failure(NamedTuple):
    promise: str
    report: str


def simulate(seed):
    """A `Failure`, or None."""
    world = World(seed)
    logging.disable()
    try:
        world.run()
    except Violation as violation:
        promise, name, cause = violation.promise, violation.name, str(violation)
    except Exception:
        promise, name, cause = CRASH, None, traceback.format_exc()
    else:
        return None
    finally:
        world.close()
        logging.disable(logging.NOTSET)
    ending = [f"Seed {seed} failed. {cause}", f'Repeat it with: make simulate ARGS="--seed {seed}"']
    report = "\n".join(world.history.lines(name) + ending)
    return Failure(promise, _NOISE.sub("", report))

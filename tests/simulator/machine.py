"""A machine that runs the real agent. Its threads are greenlets, so that one seed decides when each runs."""

import threading
from concurrent.futures import Executor, Future

from greenlet import getcurrent, greenlet

from dueline.core.state.table import MemoryTable, end_of
from dueline_agents.scheduler.agent import Agent
from dueline_topics.presence import Presence, parse_presence
from tests.simulator.clients import FakeKafka


class FakeStore(MemoryTable):
    """Its writes reach the disk only now and then."""

    def __init__(self, disk, number, process):
        super().__init__()
        self.write(disk.flushed.get(number, {}))
        self._disk, self._number, self._process = disk, number, process

    def prepare(self, writes):
        def save(more):
            self.write(writes | more)
            if self._process.chance.random() < 0.1:
                self.close()

        return save

    def clear(self, prefix):
        self.write(dict.fromkeys(self.scan(prefix, end_of(prefix), 10**6)))

    def close(self):
        if self._process.is_alive:
            self._disk.flushed[self._number] = dict(self._values)


class FakeDisk:
    def __init__(self, machine):
        self.flushed = {}
        self.stores = {}
        """The one that was last opened for each partition."""
        self._machine = machine

    def stored(self):
        return sorted(self.flushed)

    def open(self, number):
        self.stores[number] = FakeStore(self, number, self._machine.process)
        return self.stores[number]

    def remove(self, number):
        self.flushed.pop(number, None)


class Thread(greenlet):
    """It runs until it waits. `may_run` says whether that wait is over."""

    def may_run(self):
        return True


class Process(Executor):
    """One life of an agent. It is also the agent's clock, and the executor of its background work."""

    def __init__(self, machine, world):
        self.is_alive = True
        self.chance, self.happens = world.chance, world.happens
        self._machine, self._world, self._cluster = machine, world, world.cluster
        self._monotonic_offset_ms = self.chance.randrange(1, 10**6) - self._cluster.now_ms
        self._wall_offset_ms = self.chance.choice((0, 0, 3_600_000))
        self._threads = []
        self.beacon = None
        self.troubles_until_ms = {}

    is_deaf = property(lambda self: self._has("deafness"), doc="It reads no presences.")
    is_mute = property(lambda self: self._has("muteness"), doc="Its presences are lost.")
    is_cut_off = property(lambda self: self._has("a cut link"), doc="It finds that some broker does not answer.")

    def start(self, function):
        self._threads.insert(0, Thread(function, self._world.thread))

    def step(self):
        if self.beacon:
            self.beacon.repeat()
        for thread in list(self._threads):
            if thread.may_run():
                thread.switch()
        self._threads = [thread for thread in self._threads if not thread.dead]

    def kill(self):
        """Its threads unwind, but nothing that they then do has any effect."""
        self.is_alive = False
        for thread in self._threads:
            thread.throw()

    def submit(self, function, *arguments):
        def run():
            try:
                future.set_result(function(*arguments))
            except Exception as error:
                future.set_exception(error)

        future = Future()
        if self.happens(0.5):
            self.start(run)
        else:
            run()
        return future

    def monotonic_ms(self):
        return self._cluster.now_ms + self._monotonic_offset_ms

    def wall_ms(self):
        return self._cluster.now_ms + self._wall_offset_ms

    def sleep(self, duration_ms):
        self.wait(lambda: False, duration_ms)

    def wait(self, is_over, timeout_ms):
        until_ms = self._cluster.now_ms + timeout_ms
        self._suspend(lambda: self._cluster.now_ms >= until_ms or is_over())

    def dawdle(self):
        if self.happens(0.1):
            self._suspend(lambda: True)

    def after_fence(self):
        if self.happens(0.006):
            self._world.stall(self._machine)
            self._suspend(lambda: True)
        self.dawdle()

    def batch_size(self, count_max):
        return min(count_max, self.chance.choice((2, 5, 400, 400)) if self.happens(1) else count_max)

    def _has(self, trouble):
        return self._cluster.now_ms < self.troubles_until_ms.get(trouble, 0)

    def _suspend(self, may_run):
        if self.is_alive:
            thread = getcurrent()
            thread.may_run = may_run
            self._world.thread.switch()


class Machine:
    """The `Machine` port. Its disk outlasts its processes."""

    def __init__(self, letter, world):
        self.agent_name = world.settings.names.agent(letter)
        self.host = letter
        self.disk = FakeDisk(self)
        self.asleep_until_ms = 0
        self._world = world
        self._boot()

    def step(self):
        if self._world.cluster.now_ms >= self.asleep_until_ms:
            self.process.step()

    def crash(self, loses_disk):
        self.process.kill()
        if loses_disk:
            self.disk.flushed.clear()
        self._boot()

    def presence(self):
        """As it would announce it now."""
        return parse_presence(self.process.beacon and self.process.beacon.value) or Presence(self.agent_name)

    def connect(self):
        self.kafka = FakeKafka(self._world.cluster, self.agent_name, self.process)
        return self.kafka

    def background(self):
        return self.process

    def share_memory(self, _partitions):
        return self._world.budget

    def new_token(self):
        return f"{self._world.chance.getrandbits(48):x}"

    def _boot(self):
        self.process = self.clock = Process(self, self._world)
        self.process.start(lambda: Agent(self._world.settings, self).run(threading.Event()))

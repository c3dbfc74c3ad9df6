"""A whole installation in one folder: brokers, agents and workers, under a supervisor."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from dueline.settings import Settings
from dueline_agents.admin.provisioning import provision
from dueline_agents.admin.status import read_status
from tests.chaos.brokers import Brokers
from tests.chaos.members import Program
from tests.support.processes import DUELINE, eventually

PARTITIONS = 3
RESIZE_GRACE_S = 20

_NUMBERS = (1, 2, 3)


class Installation:
    def __init__(self, folder, network):
        self.folder, self.network = folder, network
        self.brokers = Brokers(folder, network)
        self.settings = Settings(brokers=self.brokers.address)
        self.agents = [self._agent(f"agent-{number}") for number in _NUMBERS]
        self.workers = [self._worker(f"worker-{number}") for number in _NUMBERS]
        self._programs = [*self.agents, *self.workers]
        self._members = [*self.brokers.members, *self._programs]

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            for member in self._members:
                stack.callback(member.stop, grace_s=0)
            self.brokers.start()
            provision(self.settings, PARTITIONS)
            for program in self._programs:
                program.start()
            eventually(self._is_ready, 120, f"the agents and workers; their logs are in {self.folder}")
            done = threading.Event()
            supervisor = stack.enter_context(ThreadPoolExecutor(1)).submit(self._supervise, done)
            stack.callback(done.set)
            yield self
        supervisor.result()

    def hosts(self):
        return [member.host for member in self._members]

    def state_dir(self, name):
        return self.folder / name

    def incidents(self):
        """What no fault should cause, though it breaks no promise."""
        exits = [f"{member.name} exited by itself: {member.exits}" for member in self._members if member.exits]
        tracebacks = {each.log.name: each.log.read_text().count("(most recent call") for each in self._programs}
        return exits + [f"tracebacks in {log}: {count}" for log, count in tracebacks.items() if count]

    def _agent(self, name):
        command = [*DUELINE, "scheduler", "--brokers", self.brokers.address, "--state-dir", self.state_dir(name)]
        return Program(
            name, self.network.add_host(), ["env", f"DUELINE_RESIZE_GRACE={RESIZE_GRACE_S}s", *command], self.folder
        )

    def _worker(self, name):
        command = [*DUELINE, "worker", "tests.chaos.handlers:app", "--brokers", self.brokers.address]
        return Program(name, self.network.add_host(), command, self.folder)

    def _is_ready(self):
        if not all("Worker" in worker.log.read_text() for worker in self.workers):
            return False
        return len({each.agent for each in read_status(self.settings).partitions} - {None}) == len(self.agents)

    def _supervise(self, done):
        while not done.wait(1):
            for member in self._members:
                member.supervise()

"""The real machine that an agent runs on."""

import contextlib
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path

from dueline.core import Budget
from dueline.settings import Settings
from dueline_agents.runtime.gc_tuning import tune_gc
from dueline_agents.scheduler.agent import Agent
from dueline_agents.scheduler.hang_detector import HangDetector
from dueline_agents.scheduler.history_watch import watch_history
from dueline_agents.scheduler.kafka import ConfluentKafka
from dueline_agents.scheduler.ports import Kafka
from dueline_agents.scheduler.storage import Memory, RocksDisk, StateFolder


class SystemClock:
    """The operating system's clocks."""

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def sleep(self, duration_ms: int) -> None:
        time.sleep(duration_ms / 1000)


class LocalMachine:
    """This process, with confluent-kafka, RocksDB and threads."""

    def __init__(self, settings: Settings, folder: StateFolder) -> None:
        self._settings = settings
        self._memory = Memory(settings.memory_mib)
        self._folder = folder
        self.host = socket.gethostname()
        self.clock = SystemClock()
        self.disk = RocksDisk(folder, self._memory.store_options)

    @property
    def agent_name(self) -> str:
        return self._settings.names.agent(self._folder.agent_id)

    def take_new_name(self) -> None:
        self._folder.identify_as(None)

    def connect(self) -> Kafka:
        return ConfluentKafka(self._settings, self.agent_name)

    def background(self) -> Executor:
        return ThreadPoolExecutor(5, "dueline-background")

    def share_memory(self, partitions: int) -> Budget:
        return self._memory.share_among(partitions)

    def new_token(self) -> str:
        return uuid.uuid4().hex[:12]


@contextlib.contextmanager
def open_agent(settings: Settings, state_dir: Path) -> Iterator[Agent]:
    """An agent on this machine, which holds the state folder until the `with` ends."""
    with contextlib.closing(StateFolder(state_dir, settings)) as folder:
        agent = Agent(settings, LocalMachine(settings, folder))
        with contextlib.closing(HangDetector(agent.liveness)):
            yield agent


def run_agent(settings: Settings, state_dir: Path, stop: threading.Event) -> None:
    tune_gc()
    with open_agent(settings, state_dir) as agent:
        if settings.metrics_port is not None:
            threading.Thread(
                target=watch_history, args=(settings, stop), name="dueline-history-watch", daemon=True
            ).start()
        agent.run(stop)

"""The processes that faults happen to, and the supervisor that restarts those that exit by themselves."""

import contextlib
import threading
from abc import ABC, abstractmethod

import psutil

from dueline_agents.local.child_process import ChildProcess

_GRACE_S = 60


class Member(ABC):
    """Each way to impair it is a `with`, after which it runs again."""

    def __init__(self, name, host):
        self.name, self.host = name, host
        self.exits = 0
        """How often it has exited by itself."""
        self._in_hand = threading.Lock()

    @property
    @abstractmethod
    def pid(self):
        """None unless it is running."""

    @abstractmethod
    def start(self): ...

    @abstractmethod
    def stop(self, grace_s): ...

    def killed(self):
        return self._down(grace_s=0)

    def stopped(self):
        return self._down(_GRACE_S)

    @contextlib.contextmanager
    def frozen(self):
        """With its children, as when a whole machine stalls."""
        with self._in_hand, contextlib.ExitStack() as thaw:
            self._revive()
            parent = psutil.Process(self.pid)
            for process in (parent, *parent.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
                    thaw.callback(process.resume)
            yield

    def supervise(self):
        if self._in_hand.acquire(blocking=False):
            try:
                self._revive()
            finally:
                self._in_hand.release()

    @contextlib.contextmanager
    def _down(self, grace_s):
        with self._in_hand:
            self._revive()
            self.stop(grace_s)
            yield
            self.start()

    def _revive(self):
        if self.pid is None:
            self.exits += 1
            self.start()


class Program(Member):
    """An agent or a worker. All its lives share one log."""

    def __init__(self, name, host, command, folder):
        super().__init__(name, host)
        self.log = folder / f"{name}.log"
        self._command = list(map(str, command))
        self._process = None

    @property
    def pid(self):
        return self._process.pid if self._process and self._process.status() is None else None

    def start(self):
        with self.host.entered():
            self._process = ChildProcess(self._command, self.log)

    def stop(self, grace_s):
        if self._process:
            self._process.stop(grace_s)


class Broker(Member):
    def __init__(self, name, host, local):
        super().__init__(name, host)
        self.local = local

    @property
    def pid(self):
        return self.local.pid

    def start(self):
        if (log := self.local.log).exists():  # A start empties it.
            with log.with_name("earlier.log").open("ab") as earlier:
                earlier.write(log.read_bytes())
        with self.host.entered():
            self.local.start()

    def stop(self, grace_s):
        self.local.stop(grace_s)

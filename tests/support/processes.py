"""Runs dueline's commands as real processes, for tests and benchmarks."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from dueline_agents.local.child_process import ChildProcess

DUELINE = [sys.executable, "-m", "dueline_agents"]


def eventually(probe, timeout_s=60, what="the condition", pause_s=0.05):
    """The probe's first true result. One that reads a whole topic should pause for longer, or it starves the rest."""
    deadline = time.monotonic() + timeout_s
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up on {what() if callable(what) else what}"
        time.sleep(pause_s)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def write_script(name, text):
    """In the folder `scripts`, under the current one."""
    Path("scripts").mkdir(exist_ok=True)
    script = Path("scripts", name)
    script.write_text(f"#!/bin/sh\n{text}\n")
    script.chmod(0o755)
    return script


def run_dueline(*arguments, stdin=None, env=None, cwd=None):
    command = [*DUELINE, *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(command, input=stdin, env=environment, cwd=cwd, capture_output=True, text=True, timeout=120)


class Server:
    """A long-running command, with its output in a file."""

    def __init__(self, command, log_path: Path):
        self._log_path = log_path
        self._process = ChildProcess(list(map(str, command)), log_path)
        self.pid = self._process.pid

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def is_alive(self):
        return self._process.status() is None

    def await_log(self, text, count=1, timeout_s=60):
        def has_said_it():
            was_alive = self.is_alive
            said = self.log.count(text) >= count
            assert said or was_alive, f"it exited without saying {text!r}:\n{self.log}"
            return said

        eventually(has_said_it, timeout_s, lambda: f"{text!r} in:\n{self.log}")
        return self

    def await_exit(self, timeout_s=60):
        status = self._process.status(timeout_s)
        assert status is not None, f"it is still running:\n{self.log}"
        return status

    def signal(self, number):
        os.kill(self.pid, number)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.await_exit() == 0, self.log

    def stop_or_kill(self):
        """As a supervisor would. A worker of d216af4 can hang as it exits, once its attempts have ended."""
        self._process.stop(grace_s=30)

    def kill(self):
        self._process.stop(grace_s=0)

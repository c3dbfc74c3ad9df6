"""A child process that cannot outlive its parent."""

import subprocess
from collections.abc import Sequence
from pathlib import Path


class TetheredProcess:
    """A shell waits on a pipe from this process. However this process ends, the pipe closes and the shell kills.

    Both run in sessions of their own, so that Ctrl-C reaches only the parent, which stops things in order.
    """

    def __init__(self, command: Sequence[str], log: Path) -> None:
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; kill -KILL "$0"', str(self._child.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._child.pid

    def status(self, timeout_s: float = 0) -> int | None:
        """The exit status, or None if the child is still running after the timeout."""
        try:
            status = self._child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None
        if self._guard.returncode is None:
            self._guard.kill()  # The id may now be given to another process.
            self._guard.communicate()
        return status

    def stop(self, grace_s: float) -> None:
        """SIGTERM, and SIGKILL after the grace period. With none, SIGKILL alone."""
        if grace_s:
            self._child.terminate()
        while self.status(grace_s or 0.01) is None:
            self._child.kill()

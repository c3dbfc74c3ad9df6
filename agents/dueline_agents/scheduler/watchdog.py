"""The last resort against a call into librdkafka that never returns."""

import faulthandler
import logging
import os
import threading
from typing import Final

_PATIENCE_S: Final = 120

log = logging.getLogger("dueline.scheduler")


class Watchdog:
    """Ends the process if it is not fed. It counts its own seconds, so a frozen process wakes unharmed."""

    def __init__(self, patience_s: int = _PATIENCE_S) -> None:
        self._patience_s = patience_s
        self._hungry_s = 0
        self._stopped = threading.Event()
        threading.Thread(target=self._watch, name="dueline-watchdog", daemon=True).start()

    def feed(self) -> None:
        self._hungry_s = 0

    def close(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(1):
            self._hungry_s += 1
            if self._hungry_s > self._patience_s:
                log.critical("The agent has been stuck for %d s, and exits to be restarted", self._patience_s)
                faulthandler.dump_traceback()
                os._exit(1)

"""The servers' log."""

import logging
import time
from typing import Final

_QUIET_S: Final = 60


class _NoRepeats(logging.Filter):
    """A fault that lasts is met on every retry, and needs saying only once a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._said_at_s: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        now_s = time.monotonic()
        self._said_at_s = {text: at_s for text, at_s in self._said_at_s.items() if now_s - at_s < _QUIET_S}
        return self._said_at_s.setdefault(record.getMessage(), now_s) is now_s


def log_to_stderr(level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s"))
    handler.addFilter(_NoRepeats())
    logger = logging.getLogger("dueline")
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False  # An app that sets up logging as it is imported would print every line again.

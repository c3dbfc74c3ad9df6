"""History cannot report its own absence, so agents that serve metrics do it."""

import contextlib
import threading
from typing import Final

from dueline._telemetry.metrics import SchedulerMetrics
from dueline.errors import DuelineError
from dueline.settings import Settings
from dueline_agents.admin import concerns, history_silent_ms

_LOOK_S: Final = 3.0


def watch_history(settings: Settings, stop: threading.Event) -> None:
    while not stop.wait(_LOOK_S):
        with contextlib.suppress(DuelineError):  # Other metrics tell of Kafka's absence.
            is_stopped = any(concerns.of_history(history_silent_ms(settings)))
            SchedulerMetrics().history_stopped.values = {(): is_stopped}

"""Repeats an agent's presence from a thread of its own, so that a long cycle does not look like its death."""

import threading
import time
from typing import Final

from dueline._kafka import KafkaClients
from dueline_agents.scheduler.kafka.tick_sender import ConfluentTickSender
from dueline_agents.scheduler.ports import STUCK_MS
from dueline_topics.presence import BEAT_MS

_LAST_WORD_S: Final = 1.0


class ConfluentBeacon:
    """The `Beacon` port."""

    def __init__(self, clients: KafkaClients, topic: str) -> None:
        self._sender = ConfluentTickSender(clients, topic)
        self._value = b""
        self._silent_at_s = 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._repeat, name="dueline-beacon", daemon=True)
        self._thread.start()

    def show(self, value: bytes, *, at_once: bool) -> None:
        self._value, self._silent_at_s = value, time.monotonic() + STUCK_MS / 1000
        if at_once:
            self._sender.send(0, value)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._sender.flush(_LAST_WORD_S)
        self._sender.close()

    def _repeat(self) -> None:
        while not self._closing.wait(BEAT_MS / 1000):
            if time.monotonic() < self._silent_at_s:
                self._sender.send(0, self._value)
            self._sender.poll()

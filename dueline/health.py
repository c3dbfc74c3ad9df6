"""Whether this process's loops are turning, and ready for work."""

import time
from typing import Final, Self

# Longer than any one call to Kafka or a database may take.
_SILENCE_S_MAX: Final = 60

_pulses: Final[list["Pulse"]] = []


class Pulse:
    """One loop's. It counts while its `with` lasts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.beat("it is starting")

    def __enter__(self) -> Self:
        _pulses.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _pulses.remove(self)

    def beat(self, hindrance: str | None = None) -> None:
        """Call it at each turn, with why the loop is not ready if it is not."""
        self.beat_at_s, self.hindrance = time.monotonic(), hindrance


def why_not_alive() -> list[str]:
    """A restart would mend these. An outage of Kafka is not among them."""
    silent = [each for each in _pulses if time.monotonic() - each.beat_at_s > _SILENCE_S_MAX]
    return [f"{each.name}: its loop has not turned for {_SILENCE_S_MAX} s" for each in silent]


def why_not_ready() -> list[str]:
    hindrances = [f"{each.name}: {each.hindrance}" for each in _pulses if each.hindrance]
    return why_not_alive() + hindrances if _pulses else ["it is starting or stopping"]

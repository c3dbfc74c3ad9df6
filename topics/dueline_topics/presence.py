"""What scheduler agents tell each other on the topic `agents`. It is private to dueline."""

from collections.abc import Collection, Iterable
from typing import Final

from msgspec import DecodeError, Struct, json

BEAT_MS: Final = 200
"""How often an agent repeats its presence."""
TAIL_RECORDS: Final = 2_000
"""So many of the topic's last records hold a beat of every live agent, and the last of one that has just died."""
LONG_GONE_MS: Final = 10_000
"""A reader that has just begun does not wait for an agent that was last heard of longer ago."""


class Presence(Struct, omit_defaults=True):
    """One agent's word that it is alive, and what it has of the partitions."""

    agent: str
    host: str = ""
    life: str = ""
    """It is new each time that the agent joins."""
    serial: int = 0
    """Within a life, it rises with every change but those of `lags`."""
    size: int = 0
    """How many partitions it has seen the command topic have."""
    holds: dict[int, int] = {}
    """The partitions that it runs or is taking over, each with a term. Of two holders, the higher term wins."""
    follows: list[int] = []
    """The partitions that it is a standby for."""
    warm: list[int] = []
    """Those of `follows` that it could run at once."""
    stored: list[int] = []
    """The partitions that it has a store of, however old."""
    lags: dict[int, int] = {}
    """For `follows`, how many offsets of the changelog it has yet to read, where it knows."""
    standbys: int = 1
    """Its setting. The highest of all live agents' counts, so that they agree while it is being changed."""
    failover_after_ms: int = 1_000
    """Its setting. All judge its silence by this, for the same reason."""
    is_cut_off: bool = False
    """Some broker does not answer it."""
    has_left: bool = False

    def is_warm_for(self, number: int) -> bool:
        return number in self.holds or number in self.warm


_decode: Final = json.Decoder(Presence).decode


def parse_presence(value: bytes | None) -> Presence | None:
    """None if no agent wrote it."""
    try:
        return _decode(value or b"")
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return None


def holders(agents: Iterable[Presence]) -> dict[int, Presence]:
    """The holder of each partition that has one."""
    claims = [(term, agent.agent, number, agent) for agent in agents for number, term in agent.holds.items()]
    return {number: agent for _, _, number, agent in sorted(claims, key=lambda claim: claim[:2])}


def standbys_wanted(agents: Collection[Presence]) -> int:
    """For each partition. A lone agent's can have none."""
    return min(max((each.standbys for each in agents), default=0), max(len(agents) - 1, 0))


def without_standby(agents: Collection[Presence]) -> list[int]:
    """The partitions that should have a warm standby and have none."""
    warm = {number for agent in agents if not agent.is_cut_off for number in agent.warm}
    return sorted(holders(agents).keys() - warm) if standbys_wanted(agents) else []

"""Which other agents are alive, judged from the topic of presences alone."""

from dataclasses import dataclass
from typing import Final

from dueline_topics.presence import BEAT_MS, LONG_GONE_MS, Presence

# A longer pause between an agent's own beats is its own fault or Kafka's, and says nothing of the others.
_GAP_MS_MAX: Final = 2 * BEAT_MS
# By then Kafka has aborted a dead agent's transaction, so nobody need fence it.
_FORGET_MS: Final = 60_000
# The beats of an earlier life can arrive late, but then together, and not by turns with this one's.
_TURNS_WITH_TWIN: Final = 5


@dataclass(slots=True)
class _Heard:
    """An agent's last presence, and for how long it has been silent while this one was not."""

    presence: Presence
    appended_ms: int
    is_from_before_joining: bool
    silent_ms: int = 0


class Roster:
    """An agent counts as dead once the log shows this one beating, and that one silent, for its `failover_after_ms`.

    So an agent that was itself frozen, or cut off, or behind with its reading, suspects nobody for it.
    """

    def __init__(self, agent: str, life: str) -> None:
        self.echoed_serial: int | None = None
        """That of this agent's own latest presence in the log. All that came before it has been heard too."""
        self._agent = agent
        self._life = life
        self._turns_with_twin = 0
        self._is_twins_turn = False
        self._others: dict[str, _Heard] = {}
        self._echoed_ms: int | None = None
        self._last_holds: dict[int, tuple[int, str]] = {}
        """Each partition's highest term so far, and the agent that had it."""

    def hear(self, presence: Presence, appended_ms: int) -> bool:
        """Takes the log's next record. True if it is this agent's own."""
        for number, term in presence.holds.items():
            hold = (term, presence.agent)
            self._last_holds[number] = max(hold, self._last_holds.get(number, hold))
        if presence.agent != self._agent:
            last = heard.presence if (heard := self._others.get(presence.agent)) else presence
            is_overtaken = last.life == presence.life and last.serial > presence.serial
            is_early = self.echoed_serial is None
            self._others[presence.agent] = _Heard(last if is_overtaken else presence, appended_ms, is_early)
        elif presence.life == self._life:
            self.echoed_serial = max(self.echoed_serial or 0, presence.serial)
            self._count_silence(appended_ms)
            self._is_twins_turn = True
            return True
        elif self._is_twins_turn:
            self._turns_with_twin, self._is_twins_turn = self._turns_with_twin + 1, False
        return False

    @property
    def has_twin(self) -> bool:
        """Whether another process goes on beating under this agent's name."""
        return self._turns_with_twin >= _TURNS_WITH_TWIN

    @property
    def is_confirmed(self) -> bool:
        """Whether all that count as alive have shown life since this agent joined. One may have died just before."""
        return not any(self._others[each.agent].is_from_before_joining for each in self.alive())

    def alive(self) -> list[Presence]:
        return [each.presence for each in self._others.values() if not (self._is_dead(each) or each.presence.has_left)]

    def dead_holders(self, number: int) -> set[str]:
        """The agents that fell silent with this partition, perhaps within a transaction."""
        return {name for name, each in self._others.items() if self._is_dead(each) and number in each.presence.holds}

    def silent_last_holder(self, number: int) -> str | None:
        """The one of `dead_holders` that no agent has succeeded yet, if there is one."""
        _, agent = self._last_holds.get(number, (0, None))
        return agent if agent in self.dead_holders(number) else None

    def _is_dead(self, heard: _Heard) -> bool:
        return heard.silent_ms >= heard.presence.failover_after_ms

    def _count_silence(self, now_ms: int) -> None:
        for name, heard in list(self._others.items()):
            since_ms, patience_ms = now_ms - heard.appended_ms, heard.presence.failover_after_ms
            if self._echoed_ms is not None:
                heard.silent_ms += max(0, min(since_ms, now_ms - self._echoed_ms, _GAP_MS_MAX))
            elif since_ms > max(LONG_GONE_MS, patience_ms):
                heard.silent_ms = since_ms
            if heard.silent_ms > patience_ms + _FORGET_MS:
                del self._others[name]
        self._echoed_ms = now_ms

"""Draws faults from a seed, and inflicts them in rounds of one or two."""

import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from typing import NamedTuple

from tests.chaos.faults import ADD_PARTITIONS, KINDS
from tests.chaos.history import Fault, now_ms
from tests.chaos.installation import RESIZE_GRACE_S

# On both sides of an agent's lapse (6 s), the brokers' session (9 s), and the lease and transaction timeout (10 s).
_HOLD_S = (2, 20)
_CALM_S = (5, 8)
_OVERLAP_CHANCE = 0.4
_GROWTH = (4, 6, 9)
_GROWTH_GAP_MIN_S = 60


class Blow(NamedTuple):
    kind: str
    number: int
    hold_s: float
    delay_s: float = 0


class Storm:
    """The seed fixes the order of the faults, their victims and lengths. The machine decides how many fit."""

    def __init__(self, installation, seed, kinds, say):
        self.faults = []
        self._installation = installation
        self._random = Random(f"faults {seed}")
        self._kinds = [kind for kind in kinds if kind != ADD_PARTITIONS]
        self._sizes = list(_GROWTH) if ADD_PARTITIONS in kinds else []
        self._deck = []
        self._say = say

    def rage(self, duration_s, done):
        """Until `done` is set. It returns with everything mended."""
        growth_gap_s = max(_GROWTH_GAP_MIN_S, duration_s / (len(_GROWTH) + 2))
        grown_at_s = time.monotonic()
        with ThreadPoolExecutor(2) as pool:
            while not done.wait(self._random.uniform(*_CALM_S)):
                if self._sizes and time.monotonic() - grown_at_s >= growth_gap_s:
                    grown_at_s = time.monotonic()
                    blows = self._round(Blow(ADD_PARTITIONS, self._sizes.pop(0), RESIZE_GRACE_S))
                else:
                    blows = self._round(self._blow(self._deal())) if self._kinds else []
                list(pool.map(lambda blow: self._inflict(blow, done), blows))

    def _deal(self):
        """Every kind has its turn before any has a second."""
        self._deck = self._deck or self._random.sample(self._kinds, len(self._kinds))
        return self._deck.pop()

    def _round(self, first):
        others = [kind for kind in self._kinds if KINDS[kind].victims != KINDS[first.kind].victims]
        if not others or self._random.random() >= _OVERLAP_CHANCE:
            return [first]
        return [first, self._blow(self._random.choice(others), delay_s=self._random.uniform(0, first.hold_s))]

    def _blow(self, kind, delay_s=0):
        return Blow(kind, self._random.randint(1, 3), self._random.uniform(*_HOLD_S), delay_s)

    def _inflict(self, blow, done):
        if done.wait(blow.delay_s):
            return
        self._say(f"{blow.kind} {blow.number} for {blow.hold_s:.0f} s")
        began_ms = now_ms()
        with KINDS[blow.kind].impair(self._installation, blow.number):
            done.wait(blow.hold_s)
        self.faults.append(Fault(blow.kind, began_ms, now_ms()))

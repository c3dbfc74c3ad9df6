"""An agent's part in the topic of presences: it announces itself there, and reads the others."""

import logging
from concurrent.futures import Executor, Future
from typing import Final

from msgspec import json
from msgspec.structs import replace

from dueline.core import Record
from dueline.errors import DuelineError
from dueline.settings import Settings
from dueline_agents.scheduler.placement.roster import Roster
from dueline_agents.scheduler.ports import Kafka, Machine
from dueline_topics.durations import milliseconds
from dueline_topics.limits import MIB
from dueline_topics.presence import TAIL_RECORDS, Presence, parse_presence

_LAPSE_MS: Final = 6_000
_LOOK_AROUND_MS: Final = 1_000

log = logging.getLogger("dueline.scheduler")


class Membership:
    """One life of an agent among the others. It ends once the agent has not heard its own beat for a while."""

    def __init__(self, settings: Settings, machine: Machine, kafka: Kafka, background: Executor) -> None:
        self.presence = Presence(
            machine.agent_name,
            machine.host,
            machine.new_token(),
            standbys=settings.standbys,
            failover_after_ms=milliseconds(settings.failover_after),
            is_cut_off=True,
        )
        """As it was last announced."""
        self.roster = Roster(machine.agent_name, self.presence.life)
        self._clock = machine.clock
        self._admin = kafka.admin
        self._background = background
        with kafka.admin.probe() as probe:
            start, end = probe.span(settings.names.agents, 0)
        self.next_offset = max(start, end - TAIL_RECORDS)
        """How far the presences have been read. It only rises, so it serves as the term of a new hold."""
        self._reader = kafka.reader(settings.names.agents, fetch_wait_ms=500)
        self._reader.start(0, self.next_offset)
        self._beacon = kafka.beacon()
        self._echoed_at_ms = self._clock.monotonic_ms()
        self._size, self._is_cut_off = 0, True
        self._look: Future[tuple[int, bool]] | None = None
        self._look_at_ms = 0

    @property
    def has_lapsed(self) -> bool:
        """The agent should then make all its clients anew."""
        return self._clock.monotonic_ms() - self._echoed_at_ms > _LAPSE_MS

    @property
    def has_heard_all(self) -> bool:
        """Whether it has read the log up to its own last announcement."""
        return self.roster.echoed_serial == self.presence.serial

    def poll(self) -> None:
        for fetched in self._reader.read(TAIL_RECORDS, MIB, 0):
            for record in fetched.records:
                if type(record) is Record and (presence := parse_presence(record.value)):
                    self.next_offset = record.offset + 1
                    if self.roster.hear(presence, record.appended_ms):
                        self._echoed_at_ms = self._clock.monotonic_ms()
        self._look_around()

    def announce(self, presence: Presence, *, is_urgent: bool = False) -> None:
        """`presence` is the last one, changed. Call it at every turn, or the agent falls silent."""
        presence = replace(presence, size=self._size, is_cut_off=self._is_cut_off)
        is_news = is_urgent or replace(presence, lags=self.presence.lags) != self.presence
        self.presence = replace(presence, serial=presence.serial + is_news)
        self._beacon.show(json.encode(self.presence), at_once=is_news)

    def leave(self) -> None:
        """Call it only if no transaction of this agent can be open, since nobody will fence it."""
        last = self.presence
        self.announce(Presence(last.agent, last.host, last.life, last.serial, has_left=True))

    def close(self) -> None:
        self._beacon.close()
        self._reader.close()

    def _look_around(self) -> None:
        """Learns the command topic's size, and whether every broker answers. That matters only among others."""
        now_ms = self._clock.monotonic_ms()
        if self._look is not None and self._look.done():
            look, self._look, self._look_at_ms = self._look, None, now_ms + _LOOK_AROUND_MS
            try:
                self._size, self._is_cut_off = look.result()
            except DuelineError as error:
                log.debug("Cannot look at the command topic: %s", error)
                self._is_cut_off = True
        if self._look is None and now_ms >= self._look_at_ms:
            self._look = self._background.submit(self._ask_brokers, self._is_cut_off or bool(self.roster.alive()))

    def _ask_brokers(self, asks_each: bool) -> tuple[int, bool]:
        return self._admin.size(), asks_each and not self._admin.reaches_every_broker()

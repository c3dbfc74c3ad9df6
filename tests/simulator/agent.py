"""An agent's loop around the real core and ticker. It can be stopped between any two of its steps."""

import copy
from collections import defaultdict
from dataclasses import dataclass

from msgspec import json

from dueline.core import (
    SCRATCH,
    Checkpoint,
    Gap,
    MemoryTable,
    Opening,
    Outbox,
    Partition,
    end_of,
    read_checkpoint,
    replay,
)
from dueline_agents.scheduler.ticker import Ticker
from tests.simulator.kafka import Fenced

TOPIC_ID = "topic"


class Store(MemoryTable):
    def __init__(self):
        super().__init__()
        self.changelog_offset = 0
        self._flushed = ({}, 0)

    def flush(self):
        self._flushed = (copy.copy(self._values), self.changelog_offset)

    def crash(self):
        self._values, self.changelog_offset = copy.copy(self._flushed[0]), self._flushed[1]


@dataclass
class Seat:
    tenure: int
    changelog_end: int
    taken_ms: int
    partition: Partition | None = None
    ticker: Ticker | None = None
    position: int = 0
    steered: int = 0
    unsent: Outbox | None = None


class Agent:
    def __init__(self, name, world):
        self.name = name
        self.stores = defaultdict(Store)
        self.asleep_until_ms = 0
        self._world, self._kafka, self._chance = world, world.kafka, world.chance
        self._clock_ms = self._chance.randrange(10**6) - self._kafka.now_ms
        self._openings = {}
        self._steps = self._run()

    def step(self):
        if self._kafka.now_ms >= self.asleep_until_ms:
            next(self._steps)

    def crash(self, loses_disk):
        self._steps = self._run()
        if loses_disk:
            self.stores.clear()
        for store in self.stores.values():
            store.crash()

    def produce(self, _topic, tick, _key, number):
        """For the tickers."""
        if not self._world.happens(0.02):
            self._kafka.produce(number, tick)

    def _run(self):
        while True:
            self._epoch = self._kafka.init_transactions(self.name)
            self._seats = {}
            try:
                while True:
                    yield from self._cycle()
                    yield
            except Fenced:
                yield

    def _cycle(self):
        generation = self._follow_group()
        for number, seat in self._seats.items():
            if seat.partition is None:
                self._restore(number, seat)
            elif seat.unsent is None and not self._world.happens(0.15):
                self._decide(number, seat)
        if ready := {number: seat for number, seat in self._seats.items() if seat.unsent}:
            yield from self._commit(ready, generation)
        for seat in self._seats.values():
            if seat.ticker and seat.unsent is None:
                local_ms = self._kafka.now_ms + self._clock_ms
                seat.ticker.step(local_ms)
                if broker_ms := seat.ticker.broker_ms(local_ms):
                    seat.partition.look_ahead(broker_ms)

    def _follow_group(self):
        kafka = self._kafka
        if self.name not in kafka.members:
            kafka.members.add(self.name)
            kafka.rebalance(self._chance, 0.3)
        self._seats = {number: seat for number, seat in self._seats.items() if seat.tenure == kafka.tenures[number]}
        for number, owner in kafka.owners.items():
            if owner == self.name and number not in self._seats:
                # Fencing the last owner only saves time, so the promises must hold without it.
                if (claim := kafka.claims.get(number, self.name)) != self.name and not self._world.happens(0.3):
                    kafka.init_transactions(claim)
                self._seats[number] = Seat(kafka.tenures[number], len(kafka.changelogs[number].entries), kafka.now_ms)
        return kafka.generation

    def _restore(self, number, seat):
        store, world = self.stores[number], self._world
        store.write(dict.fromkeys(store.scan(SCRATCH, end_of(SCRATCH), 10**6)))
        rows, store.changelog_offset = self._kafka.changelogs[number].read_committed(store.changelog_offset, 400)
        store.write(replay(store, dict(rows)))
        if store.changelog_offset < seat.changelog_end:
            return
        self._kafka.claims[number] = self.name
        checkpoint = read_checkpoint(store) or Checkpoint(TOPIC_ID)
        token = f"{self.name}-{self._chance.getrandbits(40)}"
        seat.partition = Partition(number, store, checkpoint, world.policy, world.budget, self._openings, token)
        seat.ticker, seat.position = Ticker(self, "commands", seat.partition), checkpoint.next_offset

    def _decide(self, number, seat):
        partition, log = seat.partition, self._kafka.commands[number]
        if seat.position < len(log.entries):
            records, position = log.read_committed(seat.position, self._chance.choice((1, 3, 100, 100)))
            partition.inbox.extend(records)
            if position > seat.position and not records:
                partition.inbox.append(Gap(position))
            seat.position = position
        if number == 0 and not self._world.happens(0.7):
            seat.steered = self._kafka.size
            partition.steer(seat.steered)
        if partition.has_work():
            outbox = partition.cycle()
            self._openings.update(dict.fromkeys(outbox.outlets, Opening()))
            if outbox.rows:
                seat.unsent = outbox
            else:
                self.stores[number].write(outbox.indexes)
        if partition.seek_to is not None:
            seat.position, partition.seek_to = partition.seek_to, None

    def _commit(self, seats, generation):
        kafka = self._kafka
        yield from self._dawdle()
        transaction, ends = kafka.begin(self.name, self._epoch), {}
        for number, seat in seats.items():
            for partition, message, key, _ in seat.unsent.messages:
                kafka.produce(partition, json.encode(message), key, transaction)
            for row in seat.unsent.rows.items():
                kafka.changelogs[number].append(row, transaction)
            ends[number] = len(kafka.changelogs[number].entries)
        yield from self._dawdle()
        if not kafka.passes_fence(self.name, generation):
            kafka.end(self.name, self._epoch, "aborted")
            return
        if self._world.happens(0.004):
            self._world.stall(self)
            yield
        yield from self._dawdle()
        kafka.end(self.name, self._epoch, "committed")
        for seat in seats.values():
            self._world.on_commit(seat)
        yield from self._dawdle()
        for number, seat in seats.items():
            store = self.stores[number]
            store.write(seat.unsent.writes)
            store.changelog_offset, seat.unsent = ends[number], None
            if self._world.happens(0.1):
                store.flush()

    def _dawdle(self):
        if self._world.happens(0.2):
            yield

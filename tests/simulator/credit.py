"""Checks what is promised of credit: how much a worker is sent, and what its death can cost."""

import math
from collections import Counter, defaultdict

from dueline_topics import Finish
from dueline_topics.messages import LEFT, CreditLost, Grants
from tests.simulator.violation import require

_FRESH_MS = 1_000
_GONE_MS = 15_000
_QUICK_COMMIT_MS = 50


class CreditRules:
    def __init__(self, cluster, layouts, skew_ms):
        self.workers = {}
        """By address, which is also the name."""
        self._cluster, self._layouts, self._skew_ms = cluster, layouts, skew_ms
        self._limits, self._sent = Counter(), Counter()
        self._heard_ms = {}
        self._forgetful = set()
        """The partitions that may have forgotten what they had sent, and so may send that much again."""
        self._left = set()
        self._max_attempts, self._lease_ms, self._began_ms = {}, {}, {}
        self._unbegun = defaultdict(set)

    def true_ms(self, address, worker_ms):
        return worker_ms - self.workers[address].clock_offset_ms

    def on_update(self, update, record):
        place = (update.address, record.partition)
        if record.appended_ms - self._heard_ms.get(place, record.appended_ms) > _GONE_MS - 2 * self._skew_ms:
            self._forgetful.add(record.partition)
        self._heard_ms[place] = record.appended_ms
        for credit in update.credits:
            self._limits[*place, credit.queue] = max(self._limits[*place, credit.queue], credit.received + credit.room)
        for command in update.commands:
            if isinstance(command, Finish):
                self._unbegun[update.address].discard(command.run_id)

    def on_begun(self, address, lease):
        self._unbegun[address].discard(lease.grant.run_id)
        began_ms = self._began_ms.get((address, lease.grant.run_id, lease.grant.attempt), math.inf)
        is_safe = self.true_ms(address, lease.granted_at_s * 1000) <= began_ms + 4 * self._skew_ms + 2
        require(is_safe, "one lease", "a worker counts on more of a lease than it has", lease)

    def on_turn(self, address, silent_ms):
        require(silent_ms < _GONE_MS, "credit", "a live worker let its credit lapse", address)

    def on_commit(self, cycle):
        for event in cycle.events:
            self._on_event(cycle, event)
        for address, _, record in cycle.to_workers:
            if isinstance(record, CreditLost):
                self._forgetful.add(cycle.number)
            elif isinstance(record, Grants):
                self._on_grants(cycle, address, record)
            elif any(reply.command_id == LEFT for reply in record):
                self._left.add((address, cycle.number))

    def _on_grants(self, cycle, address, record):
        account = (address, cycle.number, record.queue)
        require(account[:2] not in self._left, "credit", "a worker that has left was granted runs", record)
        self._sent[account] += len(record.runs)
        is_within = self._sent[account] <= self._limits[account] or cycle.number in self._forgetful
        require(is_within, "credit", "a worker was sent more than it had room for", record)
        is_silent = cycle.now_ms - self._heard_ms[account[:2]] > _FRESH_MS + 2 * self._skew_ms
        require(not is_silent or all(each.is_offer for each in record.runs), "credit", "a dead worker got a lease")

    def _on_event(self, cycle, event):
        if event.type == "started":
            self._began_ms[event.worker, event.run_id, event.attempt] = self._cluster.now_ms
        elif event.type == "reaped" and event.run_id in self._lease_ms and not self._skew_ms:
            lasted_ms = event.at - self._began_ms[event.worker, event.run_id, event.attempt]
            is_whole = lasted_ms + _QUICK_COMMIT_MS >= self._lease_ms[event.run_id]
            require(is_whole, "one lease", "it was reaped too soon after its grant was committed", event)
        if event.type == "withdrawn":
            self._forgetful.add(cycle.number)
        elif event.type == "scheduled" and event.retry:
            self._max_attempts[event.run_id], self._lease_ms[event.run_id] = event.retry.max_attempts, event.lease_ms
        elif (worker := self.workers.get(event.worker)) is None:
            return
        elif event.type == "started" and event.attempt == self._max_attempts.get(event.run_id):
            (unbegun := self._unbegun[event.worker]).add(event.run_id)
            require(len(unbegun) <= worker.slots, "last attempts", "a kill would fail more than one a slot", unbegun)
        elif event.type in ("finished", "reaped"):
            self._unbegun[event.worker].discard(event.run_id)
            is_certain = not (self._skew_ms or self._layouts.has_grown)
            if event.type == "reaped" and is_certain:
                require(not worker.trusts_lease(event), "one lease", "its handler had not been told to stop", event)

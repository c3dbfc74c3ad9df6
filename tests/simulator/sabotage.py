"""Each rule, and an edit that breaks it. The simulator is trusted because it catches every one."""

import contextlib
import inspect
import textwrap
from pathlib import Path

from dueline.core.commands import Debouncing
from dueline.core.consequences import Consequences
from dueline.core.dispatch import Credits, FlowControl, Granter, Leases, leases
from dueline.core.firing import Firing
from dueline.core.graphs import Dependencies, Failures, Followers
from dueline.core.limits import Ledgers, PermitHolder, permits
from dueline.core.limits.rates import RecentStarts
from dueline.core.output import OutputBuffer
from dueline.core.partition import Partition
from dueline.core.resize.arrivals import Arrivals, _Source
from dueline.core.resize.departures import Departures
from dueline.core.resize.layout import LayoutController
from dueline.core.resize.migration import Migration
from dueline.core.resize.routing import Router
from dueline.core.schedules.runs import ScheduleRuns
from dueline.core.schedules.timetable import Timetable
from dueline.core.serials import Serials
from dueline.core.tasks import Replica, TaskStore
from dueline.core.tasks.writer import TaskWriter
from dueline.worker.leasing import Outbox, Supply
from dueline.worker.leasing.waiting import WaitingRuns
from dueline_agents.scheduler.partitions.active_partition import ActivePartition
from dueline_agents.scheduler.partitions.cycle import ActivePartitions
from dueline_agents.scheduler.publisher import Publisher
from tests.simulator.world import CRASH, simulate

SABOTAGES = {
    "a resize waits for the last to settle": (LayoutController._may_resize, " and not self._checkpoint.unsettled", ""),
    "new partitions get the current layout meanwhile": (
        LayoutController.steer,
        "self._informed, topic_size):",
        "1, self._latest().count):",
    ),
    "new partitions learn of pauses": (LayoutController._announce, "self._queues.settings()", "()"),
    "commands are kept until the layout comes": (Partition._begin_with, "self._state.next_offset", "None"),
    "a row goes ahead of its command": (Router.route, "migration.departures.send(", "("),
    "a forwarded command keeps its time": (OutputBuffer.forward, "record.appended_ms", "record.appended_ms - 50"),
    "sending a row deletes it": (TaskWriter.take_out, "self._store.delete(key, row)", "pass"),
    "an offer leaves its window": (TaskWriter.take_out, "self._count_offer(key, row, -1)", "pass"),
    "a lease moves with its task": (
        TaskWriter.take_in,
        "max(now_ms + row.work.lease_ms, row.wake_at or 0)",
        "now_ms",
    ),
    "the table is walked": (Departures.walk, "owner == self.number", "True"),
    "a row that has a new owner does not fire": (
        Router.detains,
        "migration.departures.send(key, owner)",
        "return False",
    ),
    "commands are parked": (Router.route, "elif sources and", "elif False and"),
    "the old owner's commands are not parked": (Router._awaited_owner, " and old_owner != forwarder", ""),
    "timers wait for a pull": (Arrivals.holds, "due_ms <= source.cleared_ms", "True"),
    "leases and expiry wait for a pull": (Firing._meet_deadline, "self.router.is_resizing and", "False and"),
    "a partial pull clears no later timer": (Arrivals._pull_for, "min(now_ms, parked.parked_at)", "now_ms"),
    "an idle partition pulls": (_Source.needs_pull, " or abs(now_ms - self.since_ms) >= self.pause_ms", ""),
    "one pull is unanswered at a time": (_Source.needs_pull, " and not self.parking.queue.unanswered", ""),
    "a pull is answered with its rows": (Departures.answer, "pull.tasks if", "() if"),
    "done waits for the walk": (Departures.answer, "not self.is_walking and ", ""),
    "done waits for stale producers": (Departures.answer, " and has_grace_ended", ""),
    "an answer frees only what its pull named": (
        Arrivals.on_pulled,
        "parking.queue.head >= pulled.claim.parked_before",
        "False",
    ),
    "done frees every parked command": (Arrivals.on_pulled, " and not pulled.done", ""),
    "settled waits for every old owner": (Migration._must_report, " and not self.arrivals.sources", ""),
    "agents' records need the topic id as their key": (
        Partition._apply,
        "record.key != self._output.topic_id",
        "False",
    ),
    "rows that land behind another agent's are not committed": (
        Publisher.commit,
        "(ends := self._producer.flush()) != expected",
        "not (ends := self._producer.flush())",
    ),
    "a standby forgets what its owner has forgotten": (
        Replica.follow_time,
        "store.retention.pop_due(",
        "(lambda *_: [])(",
    ),
    "a standby remembers what its owner has yet to forget": (Replica.follow_time, "store.retention.add(", "("),
    "a standby's ranking follows the changelog": (TaskStore.index, "self._release(key, decode_row(old))", "pass"),
    "a failed transaction drops all that is in memory": (ActivePartitions.fail_all, "in list(self._running)", "in ()"),
    "a store is saved with its position": (
        ActivePartition.save,
        "self.changelog_id, changelog_offset",
        "self.changelog_id, changelog_offset + 9",
    ),
    "a report needs the lease's token": (leases._is_holder, "command.lease_token", "row.lease_token"),
    "a heartbeat renews its lease": (Leases.heartbeat, "self._renew(", "("),
    "open runs move with their schedule": (Departures.send, "in row.open_runs", "in ()"),
    "a schedule's time is taken once": (Timetable.step, "self._aim(", "self._aim(self._slot if self.runs == 2 else "),
    "no time is passed over": (Timetable.step, "after(self._slot)", "after(self._slot + 300)"),
    "each run has an id of its own": (ScheduleRuns.emit, "{table.count_run()}", "{table.count_run() // 2}"),
    "missed times are counted": (Timetable.catch_up, "+= others", "+= 0"),
    "runs do not overlap": (ScheduleRuns.save, "else 1)", "else 2)"),
    "a cancel ends a schedule's runs": (ScheduleRuns.stop, "in row.open_runs", "in ()"),
    "nothing fires before the first tick": (Partition._is_live, "self._last_tick is not None and ", ""),
    "time comes from the log": (Partition.look_ahead, "return ", "self._state.now_ms = now_ms; return "),
    "a payload is deleted with its task": (TaskStore.delete, "self._drop_payload(key, old)", "pass"),
    "a payload is deleted when its task needs it no more": (TaskStore.put, "self._drop_payload(key, old)", "pass"),
    "leases that share a deadline are reaped": (TaskStore.split_batch, "self.deadlines.insert(", "("),
    "a grant spends credit": (Credits.send, "account.sent += 1", "pass"),
    "grants on their way count against new credit": (Credits._renew, "credit.received >= account.sent", "True"),
    "a worker that leaves loses its credit": (Credits.update, "self._forget(update.address)", "pass"),
    "a silent worker gets only offers": (Granter._grant, " or not self.credits.is_fresh(worker)", ""),
    "a last attempt is offered, not leased": (Granter._grant, "attempt >= work.retry.max_attempts or ", ""),
    "an offer to one worker lapses": (Granter._grant, "+ _OFFER_MS", "+ 10**10"),
    "only the worker that has an offer can give it back": (
        Leases.finish,
        "if type(row) is LeasedTask and _is_holder(row, command):",
        "if type(row) is LeasedTask and (_is_holder(row, command) or row.state is State.DISPATCHED):",
    ),
    "offers on the topic are taken back for credit": (Granter.take_back_offers, "in self.credits.queues()", "in ()"),
    "a pause holds back grants": (
        FlowControl.room,
        "if self.queues.is_paused(queue):",
        "if self.queues.is_paused(queue) and not self.credits.room(queue, None, 1):",
    ),
    "a lease counts from the present": (Leases.begin, "self.present.at(now_ms)", "now_ms"),
    "a slow commit does not use up a lease": (Partition.note_published, "self._present.note_published(", "("),
    "a start is for one offer": (Leases.start, "command.lease_token not in (None, row.lease_token)", "False"),
    "a crash makes a suspect": (Leases._end_attempt, "report.crashed", "False"),
    "a worker starts offers only for free slots": (
        WaitingRuns.take,
        "> len(self._reserving):\n        may_ask = free > len(self._asked) + len(self._returning)",
        "> 0:\n        may_ask = True",
    ),
    "a run keeps its slot until its return is stored": (WaitingRuns.take, " + len(self._returning)", ""),
    "a worker counts a lease from its grant": (Supply._on_grants, "min(now_s, record.as_of_ms / 1000)", "now_s"),
    "a worker repeats its credit": (Outbox.send, "self.owe_credit(range(count))", "pass"),
    "a ledger counts its permits": (Ledgers._serve, "held += 1", "pass"),
    "a permit that is out counts as a start": (
        RecentStarts.next_ms,
        "self._after(size - held,",
        "self._after(size + 1,",
    ),
    "a rate's starts are spread": (RecentStarts.next_ms, "self._now_ms, in_tenth,", "self._now_ms,"),
    "a start needs permits": (Leases.start, "self.holder.lacks_permits(row)", "False"),
    "a task with a rate is offered": (Granter._grant, "is_offer |=", "_ ="),
    "an unwanted permit is given back": (PermitHolder.on_permit, "self.output.post(", "("),
    "keys are taken in one order": (permits._gates_of, "key=_rank", "key=lambda gate: gate.per_ms"),
    "a ledger goes ahead of its note": (Router.route_note, "migration.departures.send(", "("),
    "notes are parked": (Router.route_note, "elif migration.arrivals.sources and", "elif False and"),
    "side rows move with their task": (Departures._take_side_rows, "row.ties if row", "None if row"),
    "a task waits for all that it names": (Dependencies._record, "awaited=after.awaited +", "awaited=0 *"),
    "a task adopts those that came before it": (Followers.adopt, "count += 1", "pass"),
    "a retry revives followers": (Dependencies.on_outcome, " or self._find(note, FAILED)", ""),
    "followers are forgotten with their task": (Consequences.on_forgotten, "self.followers.forget(row)", "pass"),
    "each failure has a task of its own": (Failures.report, ", ended.revision]", "]"),
    "a copy is passed over": (Serials.is_copy, "bits | bit", "bits"),
    "a record that was overtaken is no copy": (Serials.is_copy, "bool(bits & bit)", "bits >= bit"),
    "serials are forgotten": (Serials._sweep, "self._store.write(key, None)", "pass"),
    "a request during a run is kept": (Debouncing.keep, "self.writer.save(key, live, tied(", "(key, live, tied("),
}


CATCHING_SEEDS = Path(__file__).with_name("catching_seeds.json")
"""For each rule, the seed that last caught it, so that a test need not search for one."""


@contextlib.contextmanager
def sabotaged(rule):
    function, old, new = SABOTAGES[rule]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{function.__qualname__} no longer has {old!r} exactly once"
    compiled = {}
    exec(source.replace(old, new), function.__globals__, compiled)
    sound, function.__code__ = function.__code__, compiled[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = sound


def first_catch(rule, seeds):
    """The first seed that breaks a promise while the rule is broken, and that promise. A crash is no catch."""
    with sabotaged(rule):
        failures = ((seed, failure.promise) for seed in seeds if (failure := simulate(seed)))
        return next((failure for failure in failures if failure[1] != CRASH), None)

"""Checks every committed cycle against the model and the promises."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from dueline_topics import Offer
from dueline_topics.messages.private import Pull, Pulled
from tests.simulator.credit import CreditRules
from tests.simulator.layouts import Layouts
from tests.simulator.model import LIVE, QUEUED, WAITING, Task
from tests.simulator.schedules import SCHEDULES_QUEUE, Schedules, is_schedule
from tests.simulator.ties import TENANT, TieRules
from tests.simulator.violation import Violation, require


@dataclass
class Sent:
    sequence: int
    producer: str
    size: int
    is_promised: bool
    command: dict
    record: object
    true_ms: int
    reply: object = None
    on_reply: object = None
    """If set, it is called with the partition that answers, and the reply."""

    @property
    def name(self):
        return (self.command["tenant"], self.command["task_id"]) if "task_id" in self.command else None


class Oracle:
    """No leader's clock is further than `skew_ms` from the true time."""

    def __init__(self, cluster, history, skew_ms):
        self.sent = []
        self.layouts = Layouts()
        self.schedules = Schedules(history, skew_ms)
        self.ties = TieRules(history, skew_ms)
        self.credit = CreditRules(cluster, self.layouts, skew_ms)
        self._cluster, self._note, self._skew_ms = cluster, history.note, skew_ms
        self._tasks = {}
        self._unanswered = defaultdict(dict)
        self._garbage = set()
        self._run_ids = set()
        self._paused_since = {}
        self._pulls = {}

    def unfinished(self):
        """Something that the system still owes, or None."""
        for commands in self._unanswered.values():
            for sent in commands.values():
                if sent.command["type"] != "inspect":  # A crash may lose one of those.
                    return Violation("stored", "a command was never answered", sent)
        for task in self._tasks.values():
            if task.state in LIVE:
                return Violation("fires once", "a task never ended", task)
        if self._garbage:
            return Violation("bad input", "records were never rejected", self._garbage)
        if not self.layouts.is_settled_at(self._cluster.size):
            return Violation("resize", "it never settled")
        return self.schedules.unfinished() or self.ties.unfinished()

    def on_sent(self, producer, command, record):
        is_promised = self.layouts.promises_to(producer)
        sent = Sent(len(self.sent), producer.name, producer.size, is_promised, command, record, self._cluster.now_ms)
        self.sent.append(sent)
        self._unanswered[sent.name][sent.sequence] = sent
        self._note(sent.name, "{} writes to partition {}: {}", producer.name, record.partition, _brief(command))
        if command.get("tenant") == TENANT:
            self.ties.on_sent(command)
        return sent

    def on_garbage(self, record):
        self._garbage.add((record.partition, record.offset))

    def on_commit(self, cycle):
        """A cycle reports, applies commands, meets deadlines and dispatches, in that order."""
        self.layouts.on_message(0, cycle.layout)
        expiries = {each.run_id: each for each in cycle.events if each.type == "expired"}
        for reply in cycle.replies:
            self._on_reply(cycle.number, reply, expiries)
        for rejection in cycle.rejections:
            is_modeled = not is_schedule(rejection.task_id) and rejection.tenant != TENANT
            if rejection.error.code in ("invalid", "too_large", "forbidden") and is_modeled:
                place = (rejection.partition, rejection.offset)
                require(place in self._garbage, "bad input", "a record was wrongly rejected", rejection)
                self._garbage.remove(place)
        for event in cycle.events:
            if is_schedule(event.task_id):
                self.schedules.on_event(event)
            elif event.tenant == TENANT:
                self.ties.on_event(cycle, event)
            elif event.type in ("expired", "withdrawn", "reaped"):
                self._on_deadline(cycle, event)
        last_tenants = {}
        for execution, event, granted in cycle.dispatches():
            if is_schedule(execution.task_id):
                self._on_schedules_dispatch(cycle, execution, granted)
            elif execution.tenant == TENANT:
                if granted:
                    self.ties.on_grant(granted.grant)
            else:
                self._on_dispatch(cycle, execution, last_tenants, is_new=event is not None)
                if granted:
                    self._on_grant(granted)
        self.credit.on_commit(cycle)
        self.schedules.on_commit()
        for partition, message in cycle.messages:
            self._on_message(cycle, partition, message)

    def _task(self, name):
        return self._tasks.get(name) or self._tasks.setdefault(name, Task(*name))

    def _on_reply(self, number, reply, expiries):
        sent = self.sent[int(reply.command_id)]
        command, name = sent.command, sent.name
        self._note(name, "partition {} answers {}: {}", number, reply.command_id, reply.code or "ok")
        task = name and not is_schedule(name[1]) and name[0] != TENANT and self._task(name)
        require(sent.reply is None, "stored", "a command was answered twice", sent)
        sent.reply = reply
        if sent.on_reply:
            sent.on_reply(number, reply)
        del self._unanswered[name][sent.sequence]
        if task:
            self._check_producers_order(sent)
            self._check_answer(task, sent, expiries)
            task.apply(sent, reply)
        elif name and name[0] == TENANT:
            self.ties.on_reply(sent)
        elif name:
            self._check_producers_order(sent)
            self.schedules.on_reply(sent)
        elif reply.report:
            self._check_counts(reply.report)
        elif command["type"] == "pause_queue":
            self._paused_since.setdefault(command["queue"], len(self.sent))
        else:
            self._paused_since.pop(command["queue"], None)

    def _check_producers_order(self, sent):
        for other in self._unanswered[sent.name].values() if self.layouts.is_promised(sent) else ():
            is_passed = other.producer == sent.producer and other.sequence < sent.sequence
            require(
                not (is_passed and self.layouts.is_promised(other)), "order", "a command passed another", sent, other
            )

    def _check_answer(self, task, sent, expiries):
        command, reply, shown = sent.command, sent.reply, sent.reply.task

        def is_true():
            fields = shown and (shown.state, shown.run_id, shown.priority, shown.attempt, shown.payload)
            return reply.code == task.refusal(command) and (not shown or fields == task.shown())

        # A pause and an expiry later in the same commit give one code, and only the message tells them apart.
        blames_a_pause = reply.code == "not_offered" and reply.error.message.endswith("is paused")
        if not is_true() and blames_a_pause and self._was_ever_paused(task.queue):
            task.withdraw()
        if not is_true() and task.state in WAITING and task.run_id in expiries:
            self._expire(task, expiries[task.run_id])
        promise = "one lease" if command["type"] in ("start", "heartbeat", "finish") else "true answers"
        require(is_true(), promise, "the reply does not fit the task", task, command, reply)
        if reply.ok and command["type"] == "schedule" and not task.is_repeat(command):
            require(reply.run_id not in self._run_ids, "fires once", "a run id is used again", task, reply)
            self._run_ids.add(reply.run_id)

    def _was_ever_paused(self, queue):
        return any(sent.command["type"] == "pause_queue" and sent.command["queue"] == queue for sent in self.sent)

    def _check_counts(self, report):
        if not self.layouts.is_settled_at(report.count):
            return
        kinds = dict.fromkeys(WAITING, "unstarted") | {"running": "running", "failed": "failed"}
        alerts = (task for task in self.ties.tasks.values() if task.queue != SCHEDULES_QUEUE)
        tasks = (task for task in (*self._tasks.values(), *alerts) if self.layouts.is_resident(task, report.partition))
        expected = Counter((task.queue, kinds[task.state]) for task in tasks if task.state in kinds)
        for each in report.queues:
            require(
                each.waiting >= 0 and (each.oldest_due_at is None) == (each.due == 0), "counts", "they disagree", each
            )
            if each.queue != SCHEDULES_QUEUE:
                expected.subtract({(each.queue, "unstarted"): each.waiting + each.due})
                expected.subtract({(each.queue, "running"): each.running, (each.queue, "failed"): each.failed})
        require(not any(expected.values()), "counts", "the report is off", report, expected)

    def _expire(self, task, event):
        limit_ms = task.execute_at + task.spec["start_within_ms"]
        require(event.at > limit_ms, "never early", "it expired within its limit", task, event)
        task.state = "expired"

    def _on_deadline(self, cycle, event):
        name = (event.tenant, event.task_id)
        task = self._task(name)
        self._note(name, "partition {} at {}: {}", cycle.number, event.at, event.type)
        if event.type == "reaped":
            require(task.state == "running", "one lease", "it was reaped while not running", task)
            lease_ms = task.spec["lease_ms"] - self._skew_ms
            for sent in self._on_their_way(cycle, name, ("heartbeat",), task.renewed_ms + lease_ms):
                require(sent.command["lease_token"] != task.token, "one lease", "a heartbeat lost", task, sent)
            require(event.at >= task.renewed_ms + lease_ms, "one lease", "it was reaped before it lapsed", task)
            task.end_attempt("lost", None)
        elif event.run_id == task.run_id and event.type == "expired" and task.state in WAITING:
            self._expire(task, event)
        elif event.run_id == task.run_id and event.type == "withdrawn" and task.state == "dispatched":
            task.withdraw()

    def _on_their_way(self, cycle, name, kinds, before_ms):
        """Unanswered commands that must beat a timer. One that knew of a resize before the task's owner need not."""
        return [
            sent
            for sent in self._unanswered[name].values()
            if sent.command["type"] in kinds
            and sent.true_ms + self._skew_ms < before_ms
            and self.layouts.is_promised(sent)
            and sent.size <= cycle.layout.count
        ]

    def _on_schedules_dispatch(self, cycle, execution, granted):
        self.schedules.on_dispatch(execution, granted and granted.grant.token)
        is_early = not execution.execute_at <= execution.dispatched_at <= self._cluster.latest_stamps_ms[cycle.number]
        require(not is_early, "never early", "not yet", execution)
        if not (granted or isinstance(execution, Offer)) and not self.schedules.is_extra(execution.run_id):
            name = (execution.tenant, execution.task_id)
            for sent in self._on_their_way(cycle, name, ("cancel", "pause"), execution.execute_at):
                raise Violation("true answers", "it beat a command that came before its time", sent, execution)

    def _on_dispatch(self, cycle, execution, last_tenants, is_new):
        name, number, at_ms = (execution.tenant, execution.task_id), cycle.number, execution.dispatched_at
        task = self._task(name)
        self._note(name, "partition {} at {}: dispatches {}", number, at_ms, execution.run_id)
        fields = (execution.run_id, execution.payload, execution.priority, execution.execute_at)
        expected = (task.run_id, task.spec.get("payload"), task.priority, task.execute_at)
        require(task.state in WAITING and fields == expected, "fires once", "it is not owed", task, execution)
        require((task.due_at or 0) <= at_ms <= self._cluster.latest_stamps_ms[number], "never early", "not yet", task)
        require(
            at_ms + self._skew_ms >= self._cluster.run_since_ms[cycle.agent, number],
            "order",
            "it fired as of a time in a backlog",
            task,
        )
        if isinstance(execution, Offer) and not is_new:
            return
        require(task.state in QUEUED, "one lease", "it was on offer, and was dispatched again", task, execution)
        is_late = at_ms > task.execute_at + task.spec.get("start_within_ms", at_ms)
        require(not is_late, "true answers", "it fired past its start_within_ms", task)
        is_paused = task.sequence >= self._paused_since.get(task.queue, len(self.sent))
        require(not is_paused, "true answers", "it was scheduled after its queue was paused", task)
        for sent in self._on_their_way(cycle, name, ("cancel", "reschedule"), task.due_at or 0):
            raise Violation("true answers", "it beat a command that came before its time", task, sent)
        self._check_order(task, number, at_ms, last_tenants.get(task.destination))
        last_tenants[task.destination] = task.tenant
        task.state, task.token = "dispatched" if "retry" in task.spec else "emitted", None

    def _on_grant(self, granted):
        grant = granted.grant
        task = self._task((grant.tenant, grant.task_id))
        self._note(task.name, "it is granted to {}: {}", granted.address, grant)
        require(grant.attempt == task.attempt + 1, "one lease", "the attempt is miscounted", task, grant)
        require(grant.is_suspect == task.is_suspect, "suspects", "a crash is forgotten or made up", task, grant)
        task.token = grant.token
        if not grant.is_offer:
            task.begin_attempt(grant.token, self.credit.true_ms(granted.address, granted.record.as_of_ms))

    def _check_order(self, task, number, at_ms, last_tenant):
        for other in self._tasks.values():
            is_due = other.state in QUEUED and other.due_at is not None and other.due_at <= at_ms
            if not (is_due and other.destination == task.destination and self.layouts.is_resident(other, number)):
                continue
            if other.tenant != task.tenant:
                # A task that is moving uses up its tenant's turn.
                is_fair = last_tenant != task.tenant or not self.layouts.is_settled_at(self.layouts.count)
                require(is_fair, "order", "it took another tenant's turn", task, other)
            elif task.due_at is not None:
                require(task.rank() <= other.rank(), "order", "it passed another", task, other)

    def _on_message(self, cycle, partition, message):
        number = cycle.number
        self.layouts.on_message(partition, message)
        self._note(message, "partition {} tells {}: {}", number, partition, message)
        if isinstance(message, Pulled):
            self._pulls.pop((partition, number, message.claim.count), None)
        elif isinstance(message, Pull):
            # A repeated pull may still be unanswered when the next resize begins.
            now_ms, pair = cycle.now_ms, (number, partition, message.claim.count)
            last_ms = self._pulls.get(pair)
            require(last_ms is None or abs(now_ms - last_ms) >= 60_000, "resize", "two pulls are unanswered")
            self._pulls[pair] = message.claim.due_by_ms


def _brief(command):
    return command | {"payload": "…"} if isinstance(command.get("payload"), str) else command

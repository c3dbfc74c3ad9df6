"""The chaos run's ledger passes a sound history, and finds each way in which one is doctored."""

import subprocess
import sys

import pytest

from tests.chaos.history import ANSWERED, Call, Fault, History, Note, Record
from tests.chaos.ledger import DOUBLED, EARLY, LOST, OVER, UNTRUE, audit
from tests.chaos.report import accepted_share, report

DUE_MS = 1_000


def renamed(item):
    if not isinstance(item, Record):
        return item._replace(task_id="u")
    value = item.value | {name: "u" for name in ("task_id", "reply_to") if name in item.value}
    return item._replace(value=value, key=item.key and "u")


class Story(History):
    """The history of one task, told step by step."""

    def beside(self, other):
        """Adds another story, whose task becomes `u`."""
        for name in ("calls", "commands", "replies", "events", "notes"):
            getattr(self, name).extend(map(renamed, getattr(other, name)))
        return self

    def send(self, kind, at_ms, execute_at=None, *, refusal=None, outcome=ANSWERED, **fields):
        command_id = str(len(self.calls))
        reply = {"command_id": command_id, "ok": True, "run_id": "r", "execute_at": execute_at}
        if refusal:
            reply = {"command_id": command_id, "ok": False, "error": {"code": refusal}}
        command = {"type": kind, "task_id": "t", "execute_at": execute_at, "reply_to": "me", "command_id": command_id}
        self.calls.append(
            Call(kind, "t", execute_at, at_ms, at_ms + 2, outcome, reply if outcome == ANSWERED else None)
        )
        self.commands.append(Record(command | fields, at_ms))
        self.replies.append(Record(dict(reply), at_ms + 1, key="me"))
        return self

    def emit(self, at_ms=DUE_MS, execute_at=DUE_MS, run_id="r"):
        execution = {"task_id": "t", "run_id": run_id, "execute_at": execute_at, "dispatched_at": at_ms}
        self.executions.append(Record(execution, at_ms))
        self.seen_ms[run_id] = at_ms
        return self

    def attempt(self, number, at_ms=DUE_MS, state="succeeded"):
        event = {"task_id": "t", "attempt": number, "at": at_ms, "started_revision": number}
        self.events.append(Record(event | {"type": "started", "state": "running"}, at_ms))
        self.events.append(Record(event | {"type": "finished", "state": state, "at": at_ms + 1}, at_ms + 1))
        self.notes.append(Note("began", "t", "r", number, at_ms))
        if state == "succeeded":
            self.notes.append(Note("ended", "t", "r", number, at_ms + 1))
        return self

    def drop(self, part):
        getattr(self, part).pop()
        return self

    def repeat(self, part):
        getattr(self, part).append(getattr(self, part)[0])
        return self

    def rewrite_reply(self, **fields):
        self.replies[-1].value.update(fields)
        return self


def task(**options):
    return Story().send("schedule", 0, DUE_MS, **options)


def job(**options):
    return task(target={"type": "handler", "name": "work"}, **options)


def limited(gap_ms, **limit):
    first, second = (job(limits=[{"key": "k", **limit}]).attempt(1, DUE_MS + each) for each in (0, gap_ms))
    return first.beside(second)


def recurring(*runs):
    story = Story().send("schedule", 0, start_at=1_000, end_at=7_000)
    for at_ms, run_id in runs:
        story.emit(at_ms, at_ms, run_id)
    return story


SOUND = {
    "one at a time": limited(1, concurrency=1),
    "within a rate": limited(100, rate=5, per_ms=1_000),
    "a follower": job(after=["u"]).attempt(1, 2_000).beside(job().attempt(1)),
    "a schedule": recurring((1_000, "a"), (6_000, "b")),
    "emitted": task().emit(),
    "stored twice and applied once": task().emit().repeat("commands"),
    "unanswered and emitted": task(outcome="NoAnswer").emit(),
    "in doubt and stored": task(outcome="OutcomeUnknown").emit(),
    "in doubt and not stored": task(outcome="OutcomeUnknown").drop("commands").drop("replies"),
    "canceled": task().send("cancel", 500),
    "canceled too late": task().emit().send("cancel", 1_001, refusal="already_finished"),
    "moved up": task().send("reschedule", 100, 200).emit(200, 200),
    "moved up and emitted in one transaction": task().send("reschedule", 200, 200).emit(200, 200),
    "retried": job().attempt(1, state="retry_wait").attempt(2, 2_000),
    "refused during an attempt that is read last": job()
    .attempt(2, 3_000)
    .attempt(1, state="retry_wait")
    .send("cancel", 1_000, refusal="already_running"),
    "canceled between attempts": job().attempt(1, state="retry_wait").send("cancel", 1_500),
    "moved between attempts": job().attempt(1, state="retry_wait").send("reschedule", 1_500, 5_000).attempt(2, 5_000),
}

DOCTORED = {
    "two at a time": (OVER, limited(0, concurrency=1)),
    "over a rate": (OVER, limited(999, rate=1, per_ms=1_000)),
    "a rate in a burst": (OVER, limited(99, rate=5, per_ms=1_000)),
    "a follower runs first": (EARLY, job(after=["u"]).attempt(1).beside(job().attempt(1, 2_000))),
    "a schedule's time is lost": (LOST, recurring((1_000, "a"))),
    "a schedule's time comes twice": (DOUBLED, recurring((1_000, "a"), (1_000, "b"), (6_000, "c"))),
    "a schedule's runs share an id": (DOUBLED, recurring((1_000, "a"), (6_000, "a"))),
    "a schedule runs early": (EARLY, recurring((1_000, "a")).emit(5_999, 6_000, "b")),
    "a command is gone": (LOST, task(outcome="NoAnswer").drop("commands")),
    "a command is never applied": (LOST, task(outcome="NoAnswer").drop("replies")),
    "no execution": (LOST, task()),
    "no retry": (LOST, job().attempt(1, state="retry_wait")),
    "applied twice": (DOUBLED, task().emit().repeat("replies")),
    "emitted twice": (DOUBLED, task().emit().emit()),
    "another run": (DOUBLED, task().emit(run_id="other")),
    "one attempt runs twice": (DOUBLED, job().attempt(1).repeat("notes")),
    "run after its success": (DOUBLED, job().attempt(1).attempt(2, state="retry_wait")),
    "emitted early": (EARLY, task().emit(999)),
    "run early": (EARLY, job().attempt(1, 999)),
    "run at its old time": (EARLY, job().send("reschedule", 100, 5_000).attempt(1)),
    "stored after all": (UNTRUE, task(outcome="NotStored").emit()),
    "another reply": (UNTRUE, task().emit().rewrite_reply(state="other")),
    "another time": (UNTRUE, task(outcome="NoAnswer").emit().rewrite_reply(execute_at=5)),
    "emitted though canceled": (UNTRUE, task().send("cancel", 500).emit()),
    "run though canceled": (UNTRUE, job().send("cancel", 500).attempt(1, state="retry_wait")),
    "emitted though moved": (UNTRUE, task().send("reschedule", 100, 200).emit()),
    "a timely cancel is refused": (UNTRUE, task().emit().send("cancel", 999, refusal="already_finished")),
    "refused before it fired": (UNTRUE, task().send("cancel", 1_001, refusal="already_finished").emit(2_000)),
    "forgotten": (UNTRUE, task().emit().send("cancel", 1_001, refusal="not_found")),
    "a free id is refused": (UNTRUE, task(refusal="already_exists")),
    "a success that never was": (UNTRUE, job().attempt(1).drop("notes")),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_history_passes(name):
    assert audit(SOUND[name]) == []


@pytest.mark.parametrize("name", DOCTORED)
def test_a_doctored_history_is_caught(name):
    kind, history = DOCTORED[name]
    assert {violation.kind for violation in audit(history)} == {kind}


def test_only_what_kafka_acknowledged_is_accepted():
    outcomes = (ANSWERED, "NoAnswer", "NotStored", "Unreachable", "OutcomeUnknown")
    assert [accepted_share(task(outcome=outcome).calls) for outcome in outcomes] == [1, 1, 0, 0, 0]


def test_lateness_is_put_down_to_the_faults_that_the_wait_met():
    faults = [Fault("kill-agent", 900, 2_000), Fault("kill-broker", 60_000, 70_000)]
    text = report(task().emit(8_000), [], faults, [])
    assert "| kill-agent | 1 | 7.0 (7.0) |" in text
    assert "| kill-broker | 1 | - (-) |" in text


def test_the_ledger_and_its_witness_use_no_dueline_code():
    program = "import sys, tests.chaos.ledger, tests.chaos.witness; print(any('dueline' in m for m in sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"

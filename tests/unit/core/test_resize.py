"""What the simulator does not check about a resize: its pace, its sizes and its reports."""

import pytest
from msgspec import json
from msgspec.structs import replace

from dueline.core.policy import Budget
from dueline.core.state.table import MemoryTable
from dueline_topics import partition_of
from dueline_topics.limits import PAYLOAD_BYTES_MAX, RECORD_BYTES_MAX
from dueline_topics.messages.private import Inspect, Layout, Pull, Pulled, PullScope, Rows
from tests.support.core_tester import HOUR, MINUTE, CoreTester, T

HANDLER = {"type": "handler", "name": "work"}


def ids_of(number, count, stem="t"):
    return [task_id for n in range(3 * count + 20) if partition_of(task_id := f"{stem}{n}", 2) == number][:count]


class Pair:
    """Partition 0 has all the tasks, and partition 1 is new."""

    def __init__(self, **options):
        self.old, self.new = CoreTester(**options), CoreTester(number=1, layout=None, **options)
        self.sent = []

    def grow(self):
        self.old.topics.size = 2

    def turn(self, at=T):
        """Each side works once. Returns what the new one published."""
        for core in (self.old, self.new):
            published = core.tick(at)
            for number, message, key, traceparent in published.messages:
                assert len(json.encode(message)) < RECORD_BYTES_MAX
                (self.old, self.new)[number].append(message, at, key, traceparent)
                self.sent.append(message)
        return published

    def rows_sent(self):
        return sum(len(message.rows) for message in self.sent if isinstance(message, Rows))


def inspect(core, at=T):
    core.append(Inspect(reply_to="me"), at)
    [reply] = core.tick(at).replies
    return reply["report"]


def test_the_walk_sends_only_what_the_new_owner_has_room_for():
    pair = Pair(budget=Budget(rows_in_transit=10))
    for task_id in ids_of(1, 95) + ids_of(0, 95):
        pair.old.send("schedule", task_id, delay_ms=HOUR)
    pair.grow()
    totals = [(pair.turn(), pair.rows_sent())[1] for _ in range(12)]
    assert totals == [0, *range(10, 100, 10), 95, 95]
    assert [inspect(core)["tasks"] for core in (pair.old, pair.new)] == [95, 95]


def test_it_settles_once_stale_producers_have_had_their_grace():
    pair = Pair()
    pair.grow()
    for at in (T, T, T, T + 6 * MINUTE - 1, T + 6 * MINUTE - 1, T + 6 * MINUTE - 1):
        pair.turn(at)
    assert inspect(pair.new, at)["waiting_on"] == [0]
    for _ in range(3):
        pair.turn(at + 1_000)
    assert inspect(pair.old, at + 1_000)["is_settled"]


def test_the_largest_tasks_and_longest_ids_move_in_records_and_cycles_that_fit():
    pair, payload = Pair(), "\u00e9" * (PAYLOAD_BYTES_MAX // 2 - 1)
    large, long = ids_of(1, 40), ids_of(1, 3_000, stem="\U0001f600" * 195)
    for task_id in large:
        pair.old.send("schedule", task_id, delay_ms=HOUR, payload=payload)
    for task_id in large + long:
        pair.new.append({"type": "get", "task_id": task_id, "reply_to": "me"})
    pair.grow()
    replies = [reply for _ in range(12) for reply in pair.turn().replies]
    assert [reply["task"]["payload"] for reply in replies[:40]] == [payload] * 40
    assert len(replies) == 3_040


def test_a_pull_that_the_command_topic_lost_is_sent_again():
    pair = Pair()
    pair.grow()
    pair.turn()
    pair.old.log.pop()
    pair.old.restart()
    pair.new.restart()
    pair.turn(T + MINUTE - 1)
    assert sum(isinstance(message, Pull) for message in pair.sent) == 1
    pair.turn(T + MINUTE)
    assert sum(isinstance(message, Pull) for message in pair.sent) == 2


def test_a_late_answer_from_an_earlier_resize_frees_nothing():
    pair, [task_id] = Pair(), ids_of(1, 1)
    pair.grow()
    pair.turn()
    assert pair.new.send("cancel", task_id, reply_to="me").replies == []
    for count, replies in ((1, 0), (2, 1)):
        pair.new.append(Pulled(0, PullScope(count, 0, T), done=True), key=b"topic")
        assert len(pair.new.run().replies) == replies


def test_a_new_partition_learns_the_windows():
    pair = Pair()
    pair.old.append({"type": "window", "queue": "default", "size": 2})
    for task_id in ids_of(1, 9):
        pair.old.send("schedule", task_id, delay_ms=HOUR, target=HANDLER)
    pair.grow()
    assert sum(len(pair.turn(at).executions) for at in (T, T, T, T + HOUR, T + HOUR, T + HOUR)) == 2


def test_a_resize_settles_under_the_manual_clock():
    pair = Pair(manual=True, grace_ms=0)
    [task_id] = ids_of(1, 1)
    pair.old.send("schedule", task_id, execute_at=50)
    pair.grow()
    for _ in range(6):
        pair.turn()
    assert inspect(pair.old)["is_settled"]
    pair.new.append({"type": "poll", "current_time": 50, "max_tasks": 5})
    assert pair.new.run().ids == [task_id]


def test_a_layout_from_another_topic_is_refused():
    core = CoreTester()
    core.append(Layout(1, 9), key=b"another topic")
    assert [each["error"]["code"] for each in core.run().rejections] == ["forbidden"]
    assert inspect(core)["count"] == 1


@pytest.mark.parametrize("budget", [Budget(), Budget(timers=4, ready=4, page=2, moves_per_cycle=3)])
def test_a_report_has_each_queues_depth_and_oldest_due_task(budget):
    core = CoreTester(budget=budget)
    core.topics.access["barred"] = "it does not exist"
    core.append({"type": "pause_queue", "queue": "paused"})
    for number in range(50):
        core.send("schedule", f"b{number}", queue="barred", execute_at=T + number, priority=number % 7)
        core.send("schedule", f"p{number}", queue="paused", execute_at=T + number)
        core.send("schedule", f"w{number}", queue="work", execute_at=T + number, priority=-number, target=HANDLER)
    core.send("schedule", "later", queue="work", delay_ms=HOUR)
    [first, *_] = core.tick(T + 100).executions
    core.send("start", "w0", T + 100, run_id=first["run_id"])
    for number in range(40):
        core.send("cancel", f"p{number}", T + 100)

    def queues():
        fields = ("is_paused", "waiting", "due", "running", "oldest_due_at")
        return {each["queue"]: [each[name] for name in fields] for each in inspect(core, T + 100)["queues"]}

    expected = {"barred": [False, 0, 50, 0, T], "paused": [True, 0, 10, 0, T + 40], "work": [False, 1, 49, 1, T + 1]}
    assert queues() == expected
    core.restart(MemoryTable())
    core.tick(T + 100)
    assert queues() == expected


def test_what_one_resize_held_is_let_go_even_if_the_next_waits_on_the_same_old_owner():
    pair = Pair()
    pair.grow()
    pair.turn()
    router = pair.new.partition._router
    assert (router.cleared_ms((2, 0)) < T, router.cleared_ms((1, 0)) > T) == (True, True)


def test_a_run_that_arrives_ahead_of_its_schedule_waits_for_it():
    pair, [task_id] = Pair(), ids_of(1, 1)
    fields = {"every_ms": 1_000, "start_within_ms": 500, "target": HANDLER, "payload": "x" * 70_000}
    pair.old.send("schedule", task_id, **fields)
    pair.old.tick(T + 1_000)
    pair.grow()
    pair.turn(T + 1_000)
    pair.new.tick(T + 1_600)
    *_, pull = [message for message in pair.sent if isinstance(message, Pull)]
    pair.new.append(Pulled(0, replace(pull.claim, due_by_ms=T + 1_600), done=False), T + 1_600, b"topic")
    run, schedule = (message for _, message, _, _ in pair.old.run().messages if isinstance(message, Rows))
    pair.new.append(run, T + 1_600, b"topic")
    assert pair.new.run().events == []
    pair.new.append(schedule, T + 1_700, b"topic")
    pair.new.append(Pulled(0, pull.claim, done=True), T + 1_700, b"topic")
    assert [event["type"] for event in pair.new.run().events] == ["expired"]


def test_offers_that_fell_due_together_are_the_oldest_until_the_last_has_gone():
    core = CoreTester()
    for task_id, at in {"a": T, "b": T, "c": T + 5}.items():
        core.send("schedule", task_id, execute_at=at, target=HANDLER)
    assert core.tick(T + 10).ids == ["a", "b", "c"]
    oldest = []
    for task_id in "abc":
        oldest.append(inspect(core, T + 10)["queues"][0]["oldest_due_at"])
        core.send("cancel", task_id, T + 10)
        core.restart(MemoryTable())
        core.tick(T + 10)
    assert oldest == [T, T, T + 5]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        *((Rows(0, [row]), "cannot be read") for row in (b"", b"\x90", b"\x91\x01", b"\x91\xa1\xff", b"junk")),
        (Rows(7, [b"\x91\x63"]), "expects no rows from partition 7"),
        (Pull(7, PullScope(2, 0, 0), [], 1), "there is no partition 7"),
    ],
)
def test_a_malformed_record_with_the_seal_is_rejected_and_passed(message, cause):
    pair = Pair()
    pair.grow()
    pair.turn()
    pair.new.append(message, T, b"topic")
    published = pair.new.run()
    assert [cause in each["error"]["message"] for each in published.rejections] == [True]
    assert all(number < 2 for number, *_ in published.messages)

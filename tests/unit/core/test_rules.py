import pytest

from dueline.core.inputs import Gap, TopicAccess
from dueline.core.policy import Budget
from dueline_topics.limits import IDEMPOTENCY_KEYS_MAX, TIME_MAX_MS
from tests.support.core_tester import HOUR, MINUTE, CoreTester, T


@pytest.fixture
def core():
    core = CoreTester()
    core.tick(T)
    return core


def code(reply):
    return reply["error"]["code"]


def test_a_task_is_emitted_at_its_time_and_not_a_millisecond_before(core):
    run_id = core.ask("schedule", "a", execute_at=T + 500, priority=3, payload=[1], queue="mail", tenant="acme")[
        "run_id"
    ]
    assert core.partition.wake_ms() == T + 500
    assert core.tick(T + 499).executions == []
    assert core.tick(T + 500).executions == [
        {
            "task_id": "a",
            "tenant": "acme",
            "queue": "mail",
            "priority": 3,
            "execute_at": T + 500,
            "dispatched_at": T + 500,
            "run_id": run_id,
            "payload": [1],
        }
    ]
    assert core.tick(T + 501).executions == []


def test_a_backlog_fires_nothing_until_this_owners_tick_is_read(core):
    core.send("schedule", "late", delay_ms=10, start_within_ms=MINUTE)
    core.append({"type": "tick", "token": core.partition.token}, T + 20)
    core.restart()
    assert core.run().executions == []
    assert [event["type"] for event in core.tick(T + HOUR).events] == ["expired"]


def test_a_ready_task_is_not_emitted_after_time_steps_back(core):
    core.topics.access["default"] = "it does not exist"
    core.send("schedule", "a", execute_at=T + 100)
    core.tick(T + 100)
    core.topics.access["default"] = TopicAccess()
    assert core.tick(T + 99).ids == []
    assert core.tick(T + 100).ids == ["a"]


def test_nothing_is_emitted_until_every_due_timer_has_moved():
    core = CoreTester(budget=Budget(moves_per_cycle=2))
    for number in range(9):
        core.send("schedule", f"t{number}", execute_at=T + number, priority=number)
    assert core.tick(T + 9).ids == [f"t{number}" for number in reversed(range(9))]


def test_tenants_take_turns_whatever_their_priorities(core):
    for number in range(4):
        core.send("schedule", f"big{number}", tenant="big", priority=9, execute_at=T + 1)
    for number in range(2):
        core.send("schedule", f"small{number}", tenant="small", execute_at=T + 2)
    assert core.tick(T + 2).ids == ["big0", "small0", "big1", "small1", "big2", "big3"]


def test_a_busy_queue_does_not_hold_back_another(core):
    for number in range(200):
        core.append({"type": "schedule", "task_id": f"bulk{number}", "priority": 9, "execute_at": T + 1})
    core.send("schedule", "mail", queue="mail", execute_at=T + 2)
    assert core.tick(T + 2).ids.index("mail") <= 16


def test_only_the_tasks_of_a_closed_queue_wait_and_they_say_why(core):
    core.topics.access["mail"] = "it does not exist"
    core.send("schedule", "stuck", queue="mail")
    assert core.send("schedule", "free").ids == ["free"]
    assert core.ask("get", "stuck")["task"]["waiting_for"] == "topic"
    core.topics.access["mail"] = TopicAccess()
    assert core.run().ids == ["stuck"]


def test_a_task_expires_on_time_while_it_waits(core):
    core.topics.access["default"] = "it does not exist"
    core.send("schedule", "a", start_within_ms=1_000)
    assert core.partition.wake_ms() == T + 1_001
    assert core.tick(T + 1_000).events == []
    assert [event["state"] for event in core.tick(T + 1_001).events] == ["expired"]
    core.topics.access["default"] = TopicAccess()
    assert core.run().ids == []


def test_events_tell_a_tasks_life_in_rising_revisions(core):
    events = core.send("schedule", "a", delay_ms=10, payload="first").events
    events += core.send("reschedule", "a", delay_ms=20).events
    events += core.send("schedule", "a", delay_ms=30, payload="second", on_conflict="replace").events
    events += core.tick(T + 30).events
    assert [(event["type"], event["state"], event["revision"], event["payload"]) for event in events] == [
        ("scheduled", "pending", 1, "first"),
        ("rescheduled", "pending", 2, None),
        ("replaced", "canceled", 3, None),
        ("scheduled", "pending", 4, "second"),
        ("emitted", "emitted", 5, None),
    ]
    assert [event["run_id"] == events[0]["run_id"] for event in events] == [True, True, True, False, False]


def test_an_ended_task_is_remembered_for_a_while_and_then_leaves_nothing(core):
    core.send("schedule", "a", payload="x" * 1_000, start_within_ms=HOUR)
    assert max(map(len, filter(None, core.changelog.values()))) < 120
    assert code(core.ask("cancel", "a", at=T + 15 * MINUTE - 1)) == "already_finished"
    core.tick(T + 15 * MINUTE + 1_000)
    assert core.table.scan(b"", b"\xff", 10) == [b"c"]
    assert core.changelog[b"tdefault/a"] is None
    assert code(core.ask("cancel", "a", at=T + 16 * MINUTE)) == "not_found"


def test_forgetting_an_ended_task_spares_a_new_one_with_its_id(core):
    core.send("schedule", "a")
    core.send("schedule", "a", delay_ms=HOUR)
    assert core.tick(T + 20 * MINUTE).ids == []
    assert core.tick(T + HOUR).ids == ["a"]


def test_forgetting_many_tasks_is_spread_over_cycles():
    core = CoreTester(budget=Budget(changes_per_cycle=16))
    for number in range(100):
        core.append({"type": "schedule", "task_id": f"t{number}"})
    core.tick(T)
    assert core.tick(T + HOUR).cycles > 5
    assert core.table.scan(b"", b"\xff", 10) == [b"c"]


def end_tasks_ten_at_a_time(core, count):
    for number in range(count):
        core.append({"type": "schedule", "task_id": f"old{number}"})
        if number % 10 == 9:
            core.tick(T)


def forgotten(core):
    return sum(value is None for value in core.changelog.values())


def test_a_due_task_does_not_wait_until_a_whole_seconds_tasks_are_forgotten(core):
    end_tasks_ten_at_a_time(core, 600)
    core.append({"type": "schedule", "task_id": "due"}, T + 15 * MINUTE)
    assert core.run(cycles_max=1).ids == ["due"]
    assert 0 < forgotten(core) < 100
    core.run()
    assert forgotten(core) == 600


def test_a_busy_cycle_forgets_as_many_tasks_as_it_ends(core):
    end_tasks_ten_at_a_time(core, 2_000)
    for number in range(1_500):
        core.append({"type": "schedule", "task_id": f"new{number}"}, T + 15 * MINUTE)
    assert len(core.run(cycles_max=1).ids) == 1_500
    assert forgotten(core) >= 1_500


def test_an_idempotency_key_outlives_its_task_and_then_expires(core):
    first = core.ask("schedule", "a", idempotency_key="k", command_id="1")
    repeat = core.send("schedule", "a", at=T + 23 * HOUR, idempotency_key="k", reply_to="you", command_id="2")
    assert (repeat.replies, repeat.events) == ([first | {"command_id": "2", "repeated": True}], [])
    assert code(core.ask("schedule", "a", at=T + 23 * HOUR, idempotency_key="k", payload=1)) == "idempotency_conflict"
    assert core.send("schedule", "a", at=T + 24 * HOUR, idempotency_key="k").ids == ["a"]


@pytest.mark.parametrize(("first", "second"), [({}, {"tenant": "default"}), ({"tenant": "default"}, {})])
def test_a_repeat_may_name_the_default_tenant_or_leave_it_out(core, first, second):
    answer = core.ask("schedule", "a", idempotency_key="k", **first)
    assert core.ask("schedule", "a", idempotency_key="k", **second) == answer | {"repeated": True}


def test_a_repeat_of_a_refused_command_is_refused_again(core):
    core.send("schedule", "a", delay_ms=10)
    assert code(core.ask("schedule", "a", idempotency_key="k")) == "already_exists"
    assert core.tick(T + 10).ids == ["a"]
    repeat = core.ask("schedule", "a", at=T + 11, idempotency_key="k")
    assert (code(repeat), repeat["repeated"]) == ("already_exists", True)


def test_a_move_back_to_a_time_whose_key_was_used_says_that_it_is_a_repeat(core):
    replies = [
        core.ask("schedule", "a", execute_at=at, idempotency_key=str(at), on_conflict="replace")
        for at in (T + HOUR, T + MINUTE, T + HOUR)
    ]
    assert [reply.get("repeated") for reply in replies] == [None, None, True]
    assert core.ask("get", "a")["task"]["execute_at"] == T + MINUTE


@pytest.mark.parametrize("kind", ["cancel", "reschedule", "pause", "resume", "trigger", "retry"])
def test_a_change_that_names_a_run_spares_a_later_task_with_the_id(core, kind):
    fields = {"delay_ms": 5} if kind == "reschedule" else {}
    first = core.ask("schedule", "a", every_ms=HOUR)["run_id"]
    core.send("cancel", "a", run_id=first)
    second = core.ask("schedule", "a", every_ms=HOUR)["run_id"]
    stale = core.send(kind, "a", run_id=first, reply_to="me", **fields)
    assert (code(stale.replies[0]), stale.events) == ("not_found", [])
    assert core.ask(kind, "a", run_id=second, **fields)["ok"] == (kind != "retry")


def test_an_ids_keys_are_capped_so_that_its_row_fits_a_record(core):
    def schedule(key):
        return core.ask("schedule", "😀" * 200, idempotency_key=key, on_conflict="replace", delay_ms=1, payload=payload)

    payload = "x" * (256 * 1024 - 2)
    assert all(schedule(f"{number:😀>200}")["ok"] for number in range(IDEMPOTENCY_KEYS_MAX))
    assert code(schedule("one more")) == "rate_limited"
    assert max(map(len, core.changelog.values())) < 512 * 1024


@pytest.mark.parametrize("kind", ["schedule", "reschedule"])
def test_a_delay_past_the_year_9999_is_refused(core, kind):
    core.send("schedule", "a", delay_ms=10)
    assert "9999" in core.ask(kind, "a", delay_ms=TIME_MAX_MS)["error"]["message"]
    assert core.tick(T + 10).ids == ["a"]


@pytest.mark.parametrize(
    ("command", "is_rejected"),
    [
        ({"type": "schedule", "task_id": "taken", "reply_to": "me"}, True),
        ({"type": "cancel", "task_id": "unknown"}, True),
        ({"type": "cancel", "task_id": "unknown", "reply_to": "me"}, True),
        ({"type": "reschedule", "task_id": "unknown", "delay_ms": 1, "reply_to": "me"}, True),
        ({"type": "pause", "task_id": "taken", "reply_to": "me"}, True),
        ({"type": "get", "task_id": "unknown", "reply_to": "me"}, False),
        ({"type": "start", "task_id": "taken", "run_id": "gone", "reply_to": "me"}, False),
        ({"type": "cancel", "task_id": "taken", "reply_to": "me", "typo": 1}, True),
        ({"type": "poll", "current_time": T + HOUR, "max_tasks": 1}, True),
    ],
)
def test_every_refusal_is_visible(core, command, is_rejected):
    core.send("schedule", "taken", delay_ms=10)
    core.append(command)
    published = core.run()
    assert [reply["ok"] for reply in published.replies] == [False] * ("reply_to" in command)
    assert [(each["offset"], each["task_id"]) for each in published.rejections] == [
        (2, command.get("task_id"))
    ] * is_rejected
    assert published.events == []


def test_a_batch_that_cannot_be_unpacked_is_rejected(core):
    core.partition.receive([Gap(8, "bad lz4")])
    [rejection] = core.run().rejections
    assert (rejection["offset"], rejection["command"]) == (7, None)
    assert "bad lz4" in rejection["error"]["message"]


@pytest.mark.parametrize("kind", ["get", "schedule"])
def test_large_payloads_are_spread_over_cycles(core, kind):
    for number in range(100):
        core.append({"type": "schedule", "task_id": f"t{number}", "delay_ms": 10, "payload": "x" * 250_000})
    core.run()
    for number in range(100 * (kind == "get")):
        core.append({"type": "get", "task_id": f"t{number}", "reply_to": "me"})
    core.append({"type": "tick"}, T + 10 * (kind == "schedule"))
    published = core.run(cycles_max=1)
    assert 0 < len(published.replies + published.executions) <= 32


def test_the_look_ahead_spares_a_burst_its_reads(core, monkeypatch):
    for number in range(50):
        core.send("schedule", f"t{number}", execute_at=T + MINUTE)
    while core.driver.look_ahead(T + MINUTE - 1_000):
        pass
    reads = []
    monkeypatch.setattr(core.table, "get", lambda key, get=core.table.get: reads.append(key) or get(key))
    assert len(core.tick(T + MINUTE).executions) == 50
    assert [key for key in reads if key.startswith(b"t")] == []


def test_a_refused_schedule_asks_for_no_topic(core):
    core.send("schedule", "taken", delay_ms=HOUR)
    assert code(core.ask("schedule", "taken", queue="new")) == "already_exists"
    assert list(core.topics.access) == ["default"]

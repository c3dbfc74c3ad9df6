"""Recurring tasks in one partition of the core."""

import pytest

from dueline.core.state.table import MemoryTable
from dueline_topics.calendar import cron, zones
from dueline_topics.calendar.times import parse_time
from tests.support.core_tester import HOUR, MINUTE, CoreTester, T

DAY = 24 * HOUR
MIDNIGHT = parse_time("2031-01-15T00:00:00Z")
HANDLER = {"target": {"type": "handler", "name": "work"}, "lease_ms": 100 * DAY}


@pytest.fixture
def core():
    return CoreTester()


def times(published, origin=T):
    return [execution["execute_at"] - origin for execution in published.executions]


def shown(core, at, *names):
    task = core.ask("get", "s", at)["task"]
    return tuple(task.get(name) for name in names)


def start(core, offer, at):
    grant = core.ask("start", "s", at, run_id=offer["run_id"])
    return {"run_id": offer["run_id"], "lease_token": grant["lease_token"]}


def running(core, **fields):
    """A schedule of every 10 s whose first run has started."""
    core.ask("schedule", "s", every_ms=10_000, **HANDLER | fields)
    [offer] = core.tick(T + 10_000).executions
    return start(core, offer, T + 10_000)


def finish(core, lease, at, outcome="succeeded", **fields):
    return core.send("finish", "s", at, **lease, outcome=outcome, **fields)


def test_an_interval_does_not_drift_and_each_run_has_its_own_id(core):
    assert core.ask("schedule", "s", every_ms=1_000, payload={"n": 1})["execute_at"] == T + 1_000
    executions = [each for at in (999, 1_400, 2_999, 7_001) for each in core.tick(T + at).executions]
    assert [each["execute_at"] - T for each in executions] == list(range(1_000, 8_000, 1_000))
    assert len({each["run_id"] for each in executions}) == 7
    assert {each["payload"]["n"] for each in executions} == {1}
    assert shown(core, T + 7_001, "execute_at", "runs", "last_run_at", "last_outcome") == (
        (T + 8_000, 7, T + 7_000, "emitted")
    )


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ({"start_at": T + 2_500, "end_at": T + 4_500}, [2_500, 3_500, 4_500]),
        ({"start_at": T, "max_runs": 2}, [0, 1_000]),
        ({"start_at": T - 2_500, "max_runs": 2}, [500, 1_500]),
    ],
)
def test_bounds_end_a_schedule_and_free_its_id(core, bounds, expected):
    core.ask("schedule", "s", every_ms=1_000, **bounds)
    assert times(core.tick(T + 30_000)) == expected
    assert shown(core, T + 30_000, "state", "execute_at") == ("exhausted", None)
    assert (
        core.ask("schedule", "s", T + 30_000, every_ms=1_000, **bounds, on_conflict="replace")["state"] == "exhausted"
    )
    core.ask("schedule", "s", T + 30_000, every_ms=1_000, max_runs=2, payload=1, on_conflict="replace")
    assert shown(core, T + 30_000, "state", "runs") == ("pending", 0)


@pytest.mark.parametrize(
    "never",
    [{"cron": "*/30 2 8-14 3 */7", "timezone": "America/New_York"}, {"every_ms": 1_000, "end_at": T + 999}],
)
def test_a_schedule_with_no_time_to_come_is_refused(core, never):
    assert "is to come" in core.ask("schedule", "s", **never)["error"]["message"]


@pytest.mark.parametrize("jitter_ms", [300, HOUR])
def test_jitter_is_repeatable_and_keeps_every_run_in_its_slot(jitter_ms):
    def offsets(task_id, ticks):
        core = CoreTester()
        core.ask("schedule", task_id, every_ms=1_000, jitter_ms=jitter_ms, max_runs=50, misfire="run_all")
        due = [time for at in ticks for time in times(core.tick(T + at))]
        return [time - 1_000 * number for number, time in enumerate(due, 1)]

    steady = offsets("a", range(0, 52_000, 250))
    assert len(steady) == 50
    assert 0 <= min(steady) < 100 < 200 < max(steady) <= min(jitter_ms, 999)
    assert offsets("a", [90_000]) == steady != offsets("b", [90_000])


@pytest.mark.parametrize(
    ("misfire", "hours", "missed"), [("run_once", [150], 149), ("run_all", range(51, 151), 50), ("skip", [], 150)]
)
def test_misfire(core, misfire, hours, missed):
    core.ask("schedule", "s", every_ms=HOUR, misfire=misfire)
    back = T + 150 * HOUR + MINUTE + 1
    assert times(core.tick(back)) == [hour * HOUR for hour in hours]
    assert shown(core, back, "missed", "runs", "execute_at") == (missed, len(hours), T + 151 * HOUR)
    assert times(core.tick(T + 151 * HOUR + MINUTE)) == [151 * HOUR]


def test_after_two_hours_down_each_schedule_catches_up_once_and_carries_on(core):
    core.ask("schedule", "s", MIDNIGHT + 690 * MINUTE, cron="* * * * *")
    core.ask("schedule", "noon", MIDNIGHT + 690 * MINUTE, cron="30 12 * * *")
    back = MIDNIGHT + 810 * MINUTE + 5_000
    caught_up = core.tick(back)
    assert list(zip(caught_up.ids, times(caught_up, MIDNIGHT), strict=True)) == [
        ("noon", 750 * MINUTE),
        ("s", 809 * MINUTE),
        ("s", 810 * MINUTE),
    ]
    assert shown(core, back, "missed") == (118,)
    assert core.ask("get", "noon", back)["task"]["execute_at"] == MIDNIGHT + DAY + 750 * MINUTE


@pytest.mark.parametrize("trigger", [{"cron": "* * * * * *"}, {"every_ms": 1_000}])
@pytest.mark.parametrize(("target", "runs"), [({}, 62), (HANDLER, 1)])
def test_ten_years_are_caught_up_in_a_bounded_step(core, trigger, target, runs):
    core.ask("schedule", "s", **trigger, **target)
    later = T + 3_650 * DAY
    assert len(core.tick(later).executions) == runs
    assert shown(core, later, "missed", "execute_at") == (1_000, later + 1_000)


def test_a_time_fires_once_though_the_clock_steps_back_and_the_schedule_is_edited(core):
    core.ask("schedule", "s", MIDNIGHT - 5_000, cron="* * * * *")
    assert times(core.tick(MIDNIGHT), MIDNIGHT) == [0]
    core.tick(MIDNIGHT - 2_000)
    edited = core.ask("schedule", "s", MIDNIGHT - 1_000, cron="*/2 * * * *", on_conflict="replace")
    assert (edited["execute_at"], core.tick(MIDNIGHT + 1).executions) == (MIDNIGHT + 2 * MINUTE, [])


def test_a_run_that_an_agents_death_made_late_keeps_its_time(core):
    core.ask("schedule", "s", MIDNIGHT, cron="0 4 * * *")
    core.tick(MIDNIGHT + 4 * HOUR - 2_000)
    core.restart(MemoryTable())
    assert times(core.tick(MIDNIGHT + 4 * HOUR + 7_000), MIDNIGHT) == [4 * HOUR]


def test_a_schedules_runs_take_their_places_in_the_order(core):
    core.ask("schedule", "s", every_ms=1_000)
    for task_id, delay_ms, priority in [("s-", 2_000, 0), ("b", 2_500, 0), ("urgent", 3_000, 1)]:
        core.ask("schedule", task_id, delay_ms=delay_ms, priority=priority)
    assert core.tick(T + 3_000).ids == ["urgent", "s", "s", "s-", "b", "s"]


def test_a_manual_poll_counts_runs_and_not_the_catch_up():
    core = CoreTester(manual=True)
    core.ask("schedule", "s", every_ms=HOUR, misfire="run_all")
    core.append({"type": "poll", "current_time": 10 * HOUR, "max_tasks": 3})
    assert times(core.run(), 0) == [HOUR, 2 * HOUR, 3 * HOUR]


@pytest.mark.parametrize(
    ("overlap", "meanwhile", "afterwards", "skipped"),
    [("skip", [], [], 3), ("buffer", [], [20_000], 2), ("allow", [20_000, 30_000, 40_000], [], 0)],
)
def test_overlap(core, overlap, meanwhile, afterwards, skipped):
    lease, opened = running(core, overlap=overlap), []
    for at in (T + 20_000, T + 30_000, T + 40_000):
        offered = core.tick(at)
        opened += times(offered)
        for offer in offered.executions:
            start(core, offer, at)
    assert (opened, times(finish(core, lease, T + 45_000))) == (meanwhile, afterwards)
    assert shown(core, T + 45_000, "skipped", "last_outcome") == (skipped, "succeeded")


def test_cancel_previous_interrupts_a_running_run_and_cancels_a_waiting_one(core):
    lease = running(core, overlap="cancel_previous")
    [second] = core.tick(T + 20_000).executions
    assert core.ask("heartbeat", "s", T + 21_000, **lease)["stop"]
    assert finish(core, lease, T + 22_000, "failed").events[0]["state"] == "canceled"
    [third] = [each for each in core.tick(T + 45_000).executions if each["run_id"] != second["run_id"]]
    assert core.ask("start", "s", T + 45_000, run_id=second["run_id"])["error"]["code"] == "not_offered"
    [open_runs, skipped] = shown(core, T + 45_000, "open_runs", "skipped")
    assert ([each["run_id"] for each in open_runs], third["execute_at"], skipped) == ([third["run_id"]], T + 40_000, 1)


@pytest.mark.parametrize(("payload", "most"), [(1, 100), ("x" * 250_000, 16)], ids=["small", "large"])
def test_open_runs_are_capped(core, payload, most):
    core.ask("schedule", "s", every_ms=100, overlap="allow", payload=payload, **HANDLER)
    core.tick(T + 15_000)
    open_runs, skipped = shown(core, T + 15_000, "open_runs", "skipped")
    assert (len(open_runs), skipped) == (most, 150 - most)
    assert core.ask("trigger", "s", T + 15_000)["error"]["code"] == "rate_limited"


@pytest.mark.parametrize("overlap", ["skip", "buffer", "cancel_previous"])
def test_run_all_gives_a_handler_every_missed_time_in_turn(core, overlap):
    core.ask("schedule", "s", every_ms=HOUR, misfire="run_all", overlap=overlap, **HANDLER)
    back, ran = T + 4 * HOUR, []
    published = core.tick(back)
    while published.executions:
        [offer] = published.executions
        ran += times(published)
        published = finish(core, start(core, offer, back), back)
    assert ran == [HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR]


def test_a_run_is_retried_under_its_id_and_its_failure_does_not_end_the_schedule(core):
    lease = running(core, retry={"max_attempts": 2, "initial_ms": 12_000, "jitter_ratio": 0})
    finish(core, lease, T + 11_000, "failed", error="first")
    assert core.tick(T + 19_999).executions == []
    [again] = core.tick(T + 20_000).executions  # The schedule's next time ends the backoff.
    assert shown(core, T + 20_000, "attempt", "last_error", "skipped") == (1, "first", 1)
    assert again["run_id"] == lease["run_id"]
    finish(core, start(core, again, T + 23_000), T + 24_000, "failed", error="second")
    assert shown(core, T + 24_000, "state", "last_outcome", "last_error") == ("pending", "failed", "second")
    assert times(core.tick(T + 30_000)) == [30_000]


@pytest.fixture
def without_berlin(monkeypatch):
    """Call it to go on as an agent whose tzdata lacks that zone, and the function that it returns to upgrade."""

    def change_tzdata(names):
        monkeypatch.setattr(zones, "_names", lambda: names)
        zones.zone_named.cache_clear()
        cron._remembered.cache_clear()

    names = zones._names()
    yield lambda: (change_tzdata({"utc": "UTC"}), lambda: change_tzdata(names))[1]
    change_tzdata(names)


@pytest.mark.parametrize("target", [{}, HANDLER])
def test_a_schedule_in_a_zone_that_this_agent_lacks_waits_and_says_why(core, target, without_berlin):
    for task_id in ("s", "moved", "canceled"):
        core.ask("schedule", task_id, cron="* * * * *", timezone="Europe/Berlin", **target)
    core.ask("schedule", "other", delay_ms=MINUTE)
    upgrade = without_berlin()
    core.restart()
    assert core.tick(T + MINUTE).ids == ["other"]
    waiting_for, error = shown(core, T + MINUTE, "waiting_for", "last_error")
    assert (waiting_for, "has no zone Europe/Berlin" in error) == ("timezone", True)
    assert "has no zone" in core.ask("pause", "s", T + MINUTE)["error"]["message"]
    assert core.ask("cancel", "canceled", T + MINUTE)["ok"]
    assert core.ask("schedule", "moved", T + MINUTE, cron="0 0 1 1 *", on_conflict="replace", **target)["ok"]
    core.append({"type": "inspect", "reply_to": "me"}, T + MINUTE)
    assert core.run().replies[0]["report"]["problems"] == [
        f"the schedule 's' of the tenant default cannot run: {error}"
    ]
    upgrade()
    core.restart()
    assert core.tick(T + MINUTE).ids == ["s"]


def test_firing_resumes_after_the_worker_and_the_agent_die_in_mid_run(core):
    running(core, lease_ms=3_000, retry={"max_attempts": 1})
    core.restart(MemoryTable())
    assert [times(core.tick(T + at)) for at in (21_000, 24_000, 30_000)] == [[], [], [30_000]]


@pytest.mark.parametrize("target", [{}, HANDLER])
def test_start_within_applies_to_each_run(core, target):
    core.ask("schedule", "s", every_ms=10_000, start_within_ms=1_000, **target)
    assert core.tick(T + 15_000).executions == []
    assert shown(core, T + 15_000, "state", "last_outcome") == ("pending", "expired")
    assert times(core.tick(T + 20_500)) == [20_000]


def test_a_pause_lets_times_pass_and_a_resume_does_not_fire_for_them(core):
    core.ask("schedule", "s", every_ms=10_000)
    assert [core.ask("pause", "s", T + 1)["state"] for _ in range(2)] == ["paused"] * 2
    assert core.tick(T + 55_000).executions == []
    triggered = core.send("trigger", "s", T + 55_000, reply_to="me")
    assert [each["run_id"] for each in triggered.executions] == [triggered.replies[0]["run_id"]]
    assert shown(core, T + 55_000, "state", "execute_at", "runs") == ("paused", None, 0)
    assert core.ask("resume", "s", T + 55_000)["execute_at"] == T + 60_000
    assert times(core.tick(T + 60_000)) == [60_000]


def test_a_trigger_respects_overlap_and_leaves_the_next_time(core):
    lease = running(core)
    assert core.ask("trigger", "s", T + 11_000)["error"]["code"] == "already_running"
    finish(core, lease, T + 12_000)
    assert times(core.send("trigger", "s", T + 13_000)) == [13_000]
    assert shown(core, T + 13_000, "execute_at") == (T + 20_000,)


@pytest.mark.parametrize(
    ("to_ms", "expected"),
    [(3_000, [3_000, 20_000, 30_000]), (25_000, [25_000, 30_000]), (-DAY, [1_000, 20_000, 30_000])],
)
def test_a_reschedule_moves_only_the_next_run(core, to_ms, expected):
    core.ask("schedule", "s", every_ms=10_000)
    core.ask("reschedule", "s", T + 1_000, execute_at=T + to_ms)
    assert times(core.tick(T + 30_000)) == expected


def test_a_wrong_reschedule_can_be_put_right_and_cannot_leave_the_bounds(core):
    core.ask("schedule", "s", every_ms=10_000, end_at=T + DAY)
    assert [core.ask("reschedule", "s", delay_ms=to_ms)["ok"] for to_ms in (DAY + 1, DAY, 5_000)] == [False, True, True]
    assert times(core.tick(T + 30_000)) == [5_000, 20_000, 30_000]


def test_a_run_that_was_moved_and_then_missed_takes_no_earlier_slot_along(core):
    core.ask("schedule", "s", every_ms=HOUR, misfire="run_all")
    core.ask("reschedule", "s", delay_ms=3 * HOUR + 1)
    assert times(core.tick(T + 5 * HOUR)) == [3 * HOUR + 1, 4 * HOUR, 5 * HOUR]


def test_jitter_ends_by_end_at_and_a_change_to_it_leaves_the_next_time(core):
    first = core.ask("schedule", "s", every_ms=DAY, jitter_ms=DAY, end_at=T + 2 * DAY)["execute_at"]
    edited = core.ask("schedule", "s", T + DAY, every_ms=DAY, jitter_ms=5, end_at=T + 2 * DAY, on_conflict="replace")
    assert T + DAY + 5 < first == edited["execute_at"]
    assert times(core.tick(first)) + times(core.tick(T + 2 * DAY)) == [first - T, 2 * DAY]


def test_an_edit_never_fires_for_the_past(core):
    core.ask("schedule", "s", MIDNIGHT, cron="0 9 * * *")
    core.tick(MIDNIGHT + 9 * HOUR)
    edited = core.send("schedule", "s", MIDNIGHT + 14 * HOUR, cron="0 11 * * *", on_conflict="replace")
    assert edited.executions == core.tick(MIDNIGHT + 35 * HOUR - 1).executions == []
    assert times(core.tick(MIDNIGHT + 35 * HOUR), MIDNIGHT) == [35 * HOUR]
    assert shown(core, MIDNIGHT + 35 * HOUR, "runs", "missed") == (2, 0)


@pytest.mark.parametrize("target", [{}, HANDLER])
def test_an_edit_in_a_backlog_does_not_cost_the_run_that_was_due_before_it(core, target):
    core.ask("schedule", "s", MIDNIGHT, cron="0 9 * * *", **target)
    core.ask("schedule", "s", MIDNIGHT + 9 * HOUR + 5_000, cron="0 11 * * *", on_conflict="replace", **target)
    assert times(core.tick(MIDNIGHT + 9 * HOUR + 9_000), MIDNIGHT) == [9 * HOUR]


def test_an_edit_changes_later_runs_and_keeps_the_phase_and_the_count(core):
    lease = running(core, payload="old", max_runs=2)
    fields = {"every_ms": 10_000, "max_runs": 2, **HANDLER}
    core.ask("schedule", "s", T + 11_000, **fields, payload="new", on_conflict="replace")
    [retried] = finish(core, lease, T + 12_000, "failed", retry_after_ms=0).executions
    finish(core, start(core, retried, T + 12_000), T + 12_000)
    [second] = core.tick(T + 20_000).executions
    assert (retried["payload"], second["payload"], second["execute_at"]) == ("old", "new", T + 20_000)
    finish(core, start(core, second, T + 20_000), T + 21_000)
    assert shown(core, T + 21_000, "state") == ("exhausted",)


def test_declaring_an_unchanged_schedule_again_changes_nothing(core):
    fields = {"every_ms": 10_000, "jitter_ms": 5_000, "max_runs": 9, "on_conflict": "replace"}
    core.ask("schedule", "s", **fields)
    core.tick(T + 16_000)
    core.ask("reschedule", "s", T + 16_000, delay_ms=HOUR, priority=4)
    core.ask("pause", "s", T + 16_000)
    before = core.table.get(b"tdefault/s")
    again = core.send("schedule", "s", T + 17_000, **fields, overlap="skip", reply_to="me")
    assert (again.replies[0]["state"], again.events, core.table.get(b"tdefault/s")) == ("paused", [], before)


def test_a_cancel_lets_a_running_attempt_end_but_not_be_retried(core):
    lease = running(core, overlap="allow")
    [waiting] = core.tick(T + 20_000).executions
    assert core.ask("cancel", "s", T + 21_000)["state"] == "canceled"
    assert core.ask("start", "s", T + 21_000, run_id=waiting["run_id"])["error"]["code"] == "not_offered"
    assert core.tick(T + DAY).executions == []
    assert not core.ask("heartbeat", "s", T + DAY, **lease)["stop"]
    assert core.ask("cancel", "s", T + DAY, interrupt=True)["ok"]
    assert core.ask("heartbeat", "s", T + DAY, **lease)["stop"]
    assert finish(core, lease, T + DAY, "failed").events[0]["state"] == "canceled"
    core.tick(T + DAY + 1_000)
    assert core.table.scan(b"d", b"u", 9) == []


def test_a_cancel_that_names_an_open_run_leaves_the_schedule_and_its_other_runs(core):
    lease = running(core, overlap="allow")
    waiting, spared = (core.tick(T + at).executions[-1] for at in (20_000, 30_000))
    assert core.ask("cancel", "s", T + 31_000, run_id=waiting["run_id"])["state"] == "canceled"
    again = core.ask("cancel", "s", T + 31_000, run_id=waiting["run_id"])["error"]
    assert (again["code"], again["message"].startswith("that run has ended")) == ("not_found", True)
    assert core.ask("pause", "s", T + 31_000, run_id=spared["run_id"])["error"]["code"] == "invalid"
    assert core.ask("cancel", "s", T + 31_000, run_id=lease["run_id"])["error"]["code"] == "already_running"
    assert core.ask("cancel", "s", T + 31_000, run_id=lease["run_id"], interrupt=True)["state"] == "running"
    assert core.ask("heartbeat", "s", T + 31_000, **lease)["stop"]
    assert finish(core, lease, T + 32_000, "failed").events[0]["state"] == "canceled"
    state, open_runs = shown(core, T + 32_000, "state", "open_runs")
    assert (state, [each["run_id"] for each in open_runs]) == ("pending", [spared["run_id"]])
    assert 40_000 in times(core.tick(T + 40_000))


def test_a_schedule_made_again_does_not_overlap_the_canceled_ones_run(core):
    lease = running(core)
    core.ask("cancel", "s", T + 11_000)
    core.ask("schedule", "s", T + 11_000, every_ms=10_000, **HANDLER)
    assert core.tick(T + 21_000).executions == []
    finish(core, lease, T + 22_000)
    assert times(core.tick(T + 31_000)) == [31_000]


def test_one_off_tasks_and_schedules_replace_each_other_and_refuse_each_others_commands(core):
    core.ask("schedule", "s", delay_ms=1_000)
    for kind in ("pause", "resume", "trigger"):
        assert "is not recurring" in core.ask(kind, "s")["error"]["message"]
    core.ask("schedule", "s", every_ms=2_000, on_conflict="replace")
    assert "`trigger`" in core.ask("retry", "s")["error"]["message"]
    assert times(core.tick(T + 2_000)) == [2_000]
    core.ask("schedule", "s", T + 2_000, delay_ms=3_000, on_conflict="replace")
    assert times(core.tick(T + 30_000)) == [5_000]


def test_the_row_does_not_grow_with_its_runs(core):
    core.ask("schedule", "s", every_ms=10)
    core.tick(T + 100)
    size = len(core.table.get(b"tdefault/s"))
    assert len(core.tick(T + 10_000).executions) == 990
    assert len(core.table.get(b"tdefault/s")) == size


def test_the_next_times_that_get_shows_are_those_that_then_fire(core):
    core.ask("schedule", "s", cron="*/7 * * * *", jitter_ms=30_000, max_runs=4)
    [foreseen] = shown(core, T, "next_times")
    assert (len(foreseen), foreseen) == (4, [each for at in foreseen for each in times(core.tick(at), 0)])

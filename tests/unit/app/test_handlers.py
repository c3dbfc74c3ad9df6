import asyncio
import contextlib
import contextvars
import logging
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial

import pytest

from dueline import ConfigError, Fail, InvalidCommand, Retry, RetryAfter, Run
from dueline.testing import Harness


@dataclass
class Charge:
    amount: Decimal


def outcome(harness, handler, *payload, **options):
    task_id = handler.schedule(*payload, **options).task_id
    harness.advance()
    return harness.client.get(task_id)


def test_payloads_are_converted_and_results_and_logs_reported(app, harness):
    @app.handler()
    def blocking(run: Run, charge: Charge):
        logging.warning("charging %s", run.tenant)
        return charge.amount * 2

    @app.handler()
    async def awaiting(payload):
        await asyncio.sleep(0)
        logging.getLogger("app").warning("x" * 100_000 + "end")
        return payload

    assert outcome(harness, blocking, Charge(Decimal("0.1234567890123456789"))).result == Decimal(
        "0.2469135780246913578"
    )
    assert outcome(harness, awaiting, {"a": [1]}).result == {"a": [1]}
    first, second = (event.logs for event in harness.events if event.type == "finished")
    assert first.endswith("WARNING root: charging default")
    assert (second[-3:], len(second) <= 64 * 1024, "charging" in second) == ("end", True, False)


def test_an_idempotency_key_needs_no_task_id(app, harness):
    runs = []
    charge = app.handler("charge")(lambda amount: runs.append(("charge", amount)))
    thank = app.handler("thank")(lambda amount: runs.append(("thank", amount)))

    first = charge.schedule(5, idempotency_key="order-7")
    harness.advance(60)
    again = charge.schedule(5, idempotency_key="order-7")
    assert (again.task_id, again.repeated) == (first.task_id, True)
    assert harness.client.submit([charge.command(5, idempotency_key="order-7")])[0].repeated
    assert not charge.schedule(6, idempotency_key="order-7")

    assert thank.schedule(5, idempotency_key="order-7")
    assert charge.schedule(5, idempotency_key="order-8")
    assert charge.schedule(9)
    assert charge.schedule(9)
    harness.advance(60)
    assert sorted(runs) == [("charge", 5), ("charge", 5), ("charge", 9), ("charge", 9), ("thank", 5)]


def test_an_idempotency_key_counts_as_the_text_that_is_sent(app):
    class Fee(Enum):
        YEARLY = "yearly"

    charge = app.handler("charge")(lambda: None)
    assert charge.command(idempotency_key=Fee.YEARLY) == charge.command(idempotency_key="yearly")
    for wrong in (7, object()):
        with pytest.raises(InvalidCommand, match=r"idempotency_key.* must be text"):
            charge.command(idempotency_key=wrong)


def test_a_payload_that_does_not_fit_fails_at_once(app, harness):
    @app.handler()
    def charge(charge: Charge):
        raise AssertionError

    with pytest.raises(InvalidCommand, match="`charge`: Object missing required field `amount`"):
        charge.schedule({"amout": 1})
    harness.client.schedule("a", payload={"amout": 1}, handler="charge")
    harness.advance()
    task = harness.client.get("a")
    assert (task.state, task.attempt) == ("failed", 1)
    assert "missing required field `amount`" in task.last_error


def test_an_unknown_handler_waits_until_a_deploy_brings_it(app, harness):
    harness.client.schedule("a", handler="late")
    harness.advance(5)
    assert (harness.client.get("a").waiting_for, harness.client.get("a").attempt) == ("worker", 0)
    app.handler("late")(lambda: "here")
    harness.advance(60)
    assert harness.client.get("a").result == "here"


@pytest.mark.parametrize(
    ("error", "state", "wait_ms", "says"),
    [
        (ValueError("boom"), "retry_wait", 1_000, "ValueError: boom"),
        (SystemExit(3), "retry_wait", 1_000, "SystemExit: 3"),
        (asyncio.CancelledError(), "retry_wait", 1_000, "CancelledError"),
        (StopIteration(), "retry_wait", 1_000, "StopIteration"),
        (ValueError("\ud800"), "retry_wait", 1_000, "\\ud800"),
        (RetryAfter(timedelta(minutes=2)), "retry_wait", 120_000, "asked for a retry"),
        (Fail("no such card"), "failed", 0, "Fail: no such card"),
    ],
)
@pytest.mark.parametrize("is_async", [False, True])
def test_what_a_handler_raises(app, harness, is_async, error, state, wait_ms, says):
    def blocking():
        raise error

    async def awaiting():
        raise error

    task = outcome(harness, app.handler(retry=Retry(jitter_ratio=0))(awaiting if is_async else blocking))
    assert (task.state, task.execute_at - task.created_at, says in task.last_error) == (state, wait_ms, True)


def test_a_failed_task_waits_for_retry_with_its_run_id(app, harness):
    runs = []

    @app.handler(retry=Retry(max_attempts=2))
    def flaky(payload: str, run: Run):
        runs.append((run.run_id, run.attempt, payload))
        assert len(runs) > 2

    run_id = flaky.schedule("kept", task_id="a").run_id
    harness.advance(timedelta(days=13))
    assert harness.client.retry("a")
    harness.advance()
    assert runs == [(run_id, 1, "kept"), (run_id, 2, "kept"), (run_id, 1, "kept")]
    assert harness.client.retry("a").code == "already_finished"


def test_handlers_can_schedule_and_an_urgent_retry_passes_the_backlog(app, harness):
    order = []

    @app.handler(retry=Retry(initial_ms=0))
    async def step(name: str, run: Run):
        order.append(name)
        if name == "low0":
            await step.schedule_async("urgent", priority=9)
        assert name != "urgent" or run.attempt == 2

    for number in range(5):
        step.schedule(f"low{number}", task_id=f"{number}")
    harness.advance()
    assert order == ["low0", "urgent", "urgent", "low1", "low2", "low3", "low4"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handlers_calls_default_to_its_runs_tenant(app, harness, is_async):
    later = app.handler("later")(lambda: None)
    stored_elsewhere = later.command(task_id="relayed", delay=60)

    def blocking():
        later.schedule(task_id="own", delay=60)
        app.client.schedule("named", delay=60, tenant="default")
        app.client.submit([{"type": "schedule", "task_id": "raw", "delay_ms": 60_000}, stored_elsewhere])
        return app.client.get("secret") is None and not app.client.cancel("secret")

    async def awaiting():
        return await asyncio.get_running_loop().run_in_executor(None, blocking)

    harness.client.schedule("secret", delay=60)
    app.handler("parent")(awaiting if is_async else blocking).schedule(task_id="parent", tenant="acme")
    harness.advance()
    assert harness.client.get("parent", tenant="acme").result is True
    tenants = {event.task_id: event.tenant for event in harness.events if event.type == "scheduled"}
    assert [tenants[name] for name in ("own", "raw", "named", "relayed")] == ["acme", "acme", "default", "default"]


@pytest.mark.parametrize("tenant", ["acme", "default"])
def test_code_that_outlives_its_attempt_does_not_act_as_that_runs_tenant(app, harness, tenant):
    kept = []
    app.handler("start")(lambda: kept.append(contextvars.copy_context())).schedule(tenant=tenant)
    harness.advance()
    assert kept[0].run(app.client.schedule, "named", tenant="globex")
    with pytest.raises(InvalidCommand, match="must give its tenant") if tenant == "acme" else contextlib.nullcontext():
        assert kept[0].run(app.client.schedule, "unnamed")


def test_a_handler_that_waits_for_a_subtask_is_told_that_a_harness_cannot_run_it(app, harness):
    subtask = app.handler("subtask")(lambda: None)
    parent = app.handler("parent")(lambda: app.client.wait(subtask.schedule().task_id, timeout=5))
    assert "a Harness runs one at a time" in outcome(harness, parent).last_error


def test_a_schedule_whose_handler_failed_for_an_hour_loses_no_time_once_it_is_mended(app):
    minutes = []

    @app.cron("* * * * *")
    def sync():
        assert harness.now.hour >= 1
        minutes.append(harness.now.minute)

    with Harness(app, now=datetime(2030, 1, 1, tzinfo=UTC)) as harness:
        harness.advance(timedelta(minutes=70))
    assert sorted(set(minutes)) == list(range(11))


def test_an_option_that_is_none_leaves_the_handlers_default(app, harness):
    charge = app.handler("charge", queue="payments", retry=Retry(max_attempts=1))(lambda: None)
    command = charge.command(queue=None, retry=None)
    assert (command["queue"], command["retry"]) == ("payments", {"max_attempts": 1})


def test_keyword_only_and_defaulted_parameters(app, harness):
    @app.handler()
    def flexible(number: int = 5, scale=2, *, run: Run | None = None):
        return number * scale + run.attempt

    assert [outcome(harness, flexible, *payload).result for payload in ([], [1])] == [11, 3]
    assert type(outcome(harness, flexible).state) is str


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda a: (yield), "yield"), (lambda *a: None, "functools.wraps")],
)
def test_a_function_that_cannot_take_a_task_is_refused(app, function, cause):
    app.handler("f")(function)
    with pytest.raises(ConfigError, match=cause):
        Harness(app)


def test_mistakes_in_declaring_are_named(app):
    app.handler("taken")(lambda: None)
    with pytest.raises(ConfigError, match="two handlers are named taken"):
        app.handler("taken")(lambda: None)
    with pytest.raises(ConfigError, match="a partial has no name of its own; declare it with name="):
        app.handler()(partial(max, 1))
    with pytest.raises(ConfigError, match="parentheses"):
        app.handler(lambda: None)
    with pytest.raises(InvalidCommand, match="max_attempts"):
        app.handler(retry=Retry(max_attempts=0))(lambda: None)
    with pytest.raises(InvalidCommand, match="booking_id is no option"):
        app.handlers["taken"].schedule(booking_id=7)


def test_a_cron_handler_runs_once_a_night_through_a_change_of_the_clocks(app):
    nights = []

    @app.cron("30 2 * * *", timezone="Europe/Berlin", retry=Retry(max_attempts=2))
    def clean_up(run: Run):
        nights.append((harness.now.strftime("%d %H:%M"), run.attempt))
        if len(nights) < 3:
            raise RetryAfter(60)

    with Harness(app, now=datetime(2027, 10, 30, tzinfo=UTC)) as harness:
        harness.advance(timedelta(days=3))
        assert nights == [("30 00:30", 1), ("30 00:31", 2), ("31 00:30", 1), ("01 01:30", 1)]
        assert (harness.client.get("clean_up").runs, harness.client.pause("clean_up").state) == (3, "paused")
        harness.client.trigger("clean_up")
        harness.advance(timedelta(days=3))
        assert nights[4:] == [("02 00:00", 1)]


def test_a_wrong_cron_declaration_is_refused_before_anything_runs(app):
    with pytest.raises(InvalidCommand, match="the schedule of a: `cron`: the hour cannot be '24'"):
        app.cron("0 24 * * *", name="a")(lambda: None)
    with pytest.raises(ConfigError, match="an expression"):
        app.cron(lambda: None)
    with pytest.raises(ConfigError, match="one decorator"):
        app.cron("@daily")(app.handler("b")(lambda: None))
    app.cron("@daily", name="c")(lambda payload: None)
    with pytest.raises(ConfigError, match="c needs `payload`"):
        Harness(app)

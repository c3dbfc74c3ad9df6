"""Tags, times, groups of failures and each handler's figures, in SQLite and PostgreSQL."""

import contextlib
from random import Random

import pytest
from alembic import command
from alembic.config import Config
from msgspec import json

from dueline.settings import Settings
from dueline_agents.history import History, TaskFilter
from dueline_agents.history.model import RecordPosition
from dueline_agents.history.model.batch import Batch
from dueline_agents.history.sql import databases, task_lists
from tests.stores.test_history import DAY, WORK, Story, every, write
from tests.support.core_tester import HOUR, T

pytestmark = pytest.mark.parametrize("store", ["sqlite", "postgresql"])

ONCE = {**WORK, "retry": {"max_attempts": 1}}


def raised(kind, line, message):
    return (
        f'Traceback (most recent call last):\n  File "/app/pay.py", line {line}, in charge\n    x\n{kind}: {message}\n'
    )


@pytest.fixture
def history(new_stores):
    with contextlib.closing(History(Settings(**new_stores()))) as history:
        yield history


@pytest.mark.parametrize("sort_max", [3, 1_000])
def test_tags_and_times_agree_with_a_plain_search(history, monkeypatch, sort_max):
    monkeypatch.setattr(task_lists, "_SCAN_MAX", 7)
    monkeypatch.setattr(task_lists, "_SORT_MAX", sort_max)
    story, chance, rows = Story(), Random(3), []
    for number in range(60):
        tags = {name: chance.choice(("7", "77", "a", "A", "%")) for name in ("hotel", "h") if chance.random() < 0.7}
        row = {"tenant": chance.choice("ab"), "task_id": f"t{number}", "tags": tags, "at": T + DAY + number}
        story.send("schedule", row["task_id"], T + number, tenant=row["tenant"], tags=tags, execute_at=row["at"])
        if chance.random() < 0.5:
            story.send("cancel", row["task_id"], T + number, tenant=row["tenant"])
            row["at"] = T + number
        rows.append(row)
    write(history, story.events)
    for row in rows:
        tags = dict(each for each in row["tags"].items() if chance.random() < 0.6)
        since, until = (
            chance.choice((None, row["at"] + each)) for each in (-chance.randrange(20), chance.randrange(20))
        )
        tenant = chance.choice((None, row["tenant"]))
        wanted = TaskFilter(tenant, tags=tuple(map(":".join, tags.items())), since_ms=since, until_ms=until)
        found = every(lambda *page, wanted=wanted: history.tasks(wanted, *page), chance.choice((2, 50)))
        assert [(each.tenant, each.task_id, each.tags or {}) for each in found] == sorted(
            (each["tenant"], each["task_id"], each["tags"])
            for each in rows
            if tenant in (None, each["tenant"])
            and tags.items() <= each["tags"].items()
            and (since or 0) <= each["at"] < (until or 2 * T)
        )


def test_a_tag_that_an_edit_took_away_finds_nothing_and_goes_with_its_task(history):
    story = Story()
    for value in ("old", "new"):
        story.send("schedule", "often", every_ms=DAY, tags={"kind": value}, on_conflict="replace")
    story.send("cancel", "often")
    write(history, story.events)
    assert [len(history.tasks(TaskFilter(tags=(f"kind:{each}",)), None, 9).items) for each in ("old", "new")] == [0, 1]
    history.prune(T + 100 * DAY)
    with history._transaction() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM dueline_tags").scalar() == 0


def test_failures_are_grouped_by_work_type_and_function_and_a_repeated_record_counts_once(history):
    story, errors = Story(), [raised("KeyError", 1, "a"), raised("KeyError", 2, "b"), raised("OSError", 1, "c")]
    for number, error in enumerate(errors):
        story.send("schedule", f"t{number}", T, **ONCE)
        story.attempt(f"t{number}", T + 10 * number, "failed", error=error, took_ms=40)
    story.send("schedule", "often", T + 30, **ONCE, every_ms=HOUR)
    story.attempt("often", T + 30 + HOUR, "failed", error=raised("KeyError", 1, "last"))
    for _ in range(2):
        write(history, story.events, RecordPosition(0, 0, 0))
    many, few = history.failure_groups("default", 9)
    assert (many.count, many.work, many.kind, many.place, few.count) == (
        3,
        "handler work",
        "KeyError",
        "charge in pay.py",
        1,
    )
    assert (many.first_at, many.last_at, many.sample) == (T + 5, T + 35 + HOUR, "KeyError: last")
    either = [TaskFilter(cause=many.cause), TaskFilter(cause=many.cause, run_state="failed")]
    assert [each.task_id for each in history.search(either, None, 9).items] == ["often", "t0", "t1"]
    assert sum(count for _, _, measure, count in history.work(None, 0) if measure == "took<=50") == 3
    assert (history.failure_groups("other", 9), history.work("other", 0)) == ([], [])

    story.events.clear()
    story.attempt("often", T + 30 + 2 * HOUR, "succeeded")
    write(history, story.events, RecordPosition(0, 1, 0))
    history.dismiss("default", many.cause)
    assert (history.failure_groups(None, 9), history.tasks(either[1], None, 9).items) == ([few], [])


def test_the_first_schema_is_migrated_and_its_failed_tasks_get_their_groups(new_stores):
    stores = new_stores()
    database = databases.database_at(stores["database"])
    hook = json.encode({"target": {"type": "webhook", "url": "https://shop.test/a"}}).decode()
    with database.transaction() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(databases._MIGRATIONS))
        command.upgrade(config, "1")
        for number in range(1_002):
            state, ended_at = ("failed", T + number) if number else ("pending", "NULL")
            connection.exec_driver_sql(
                f"INSERT INTO dueline_tasks VALUES ('acme', 't{number}', 'r', 1, 2, '{state}', 'q', 0, {T}, "
                f"{T + number}, {ended_at}, 1, NULL, 1, NULL, NULL, '{hook}', NULL, 2, 'it answered 502: {number}')"
            )
    database.engine.dispose()
    with contextlib.closing(History(Settings(**stores))) as history:
        [group] = history.failure_groups("acme", 9)
        assert (group.work, group.count, group.first_at, group.last_at) == (
            "webhook shop.test",
            1_001,
            T + 1,
            T + 1_001,
        )
        assert len(every(lambda *page: history.tasks(TaskFilter(cause=group.cause), *page), 500)) == 1_001
        assert history.backlog("acme", T) == ([("q", "webhook shop.test", 1)], True)


def test_refusals_are_found_by_the_start_of_an_id(history):
    batch = Batch()
    for offset, (tenant, task_id) in enumerate([("a", "pay-1"), ("a", "Pay-2"), ("b", "pay-3"), ("a", "pa")]):
        refusal = {"error": {"code": "invalid", "message": "no"}, "tenant": tenant, "task_id": task_id}
        batch.add_rejection(json.encode(refusal | {"partition": 0, "offset": offset}), T + offset)
    history.write(batch)
    found = {tenant: history.rejections_by_prefix(tenant, "pay", 9).items for tenant in ("a", None)}
    assert {tenant: [row.task_id for row in rows] for tenant, rows in found.items()} == {
        "a": ["pay-1"],
        None: ["pay-3", "pay-1"],
    }


def test_a_schedules_run_is_in_the_backlog_until_it_starts(history):
    story = Story()
    story.send("schedule", "hourly", T, tenant="default", every_ms=HOUR, queue="mail", **WORK)
    story.tick(T + HOUR)
    write(history, story.events)
    backlogs = [history.backlog(tenant, T + HOUR)[0] for tenant in ("default", None, "rival")]
    assert backlogs == [[("mail", "handler work", 1)]] * 2 + [[]]
    story.attempt("hourly", T + HOUR)
    write(history, story.events)
    assert history.backlog(None, T + HOUR) == ([], True)

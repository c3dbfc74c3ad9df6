"""One suite for SQLite, PostgreSQL and Cassandra. Its events come from the real core."""

import contextlib
import itertools
import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec import structs
from sqlalchemy.event import listens_for

from dueline import ConfigError
from dueline.settings import Settings
from dueline_agents.gateway.dashboard.upcoming import read_upcoming
from dueline_agents.gateway.http import views
from dueline_agents.history.model import merging
from dueline_agents.history.model.batch import Batch
from dueline_agents.history.model.rows import RecordPosition, TaskFilter
from dueline_agents.history.sql import schema, task_lists
from dueline_agents.history.sql.databases import database_at
from dueline_agents.history.store import History
from dueline_topics.limits import TIME_MAX_MS
from tests.support import ROOT
from tests.support.core_tester import HOUR, CoreTester, T

DAY = 24 * HOUR
WORK = {"target": {"type": "handler", "name": "work"}, "lease_ms": 1_000}
OFFSETS = itertools.count()
AWKWARD = "größe %_'\"\\ 🙂"


@pytest.fixture
def open_history(new_stores):
    with contextlib.ExitStack() as stack:
        yield lambda stores=None, **more: stack.enter_context(
            contextlib.closing(History(Settings(**stores or new_stores(), **more)))
        )


class Story(CoreTester):
    def __init__(self):
        super().__init__()
        self.events = []

    def run(self):
        published = super().run()
        self.events += published.events
        return published

    def attempt(self, task_id, at, outcome=None, **report):
        self.tick(at)
        task = self.ask("get", task_id, at)["task"]
        run = {"run_id": task["open_runs"][-1]["run_id"] if "runs" in task else task["run_id"]}
        run["lease_token"] = self.ask("start", task_id, at, **run, worker="w\0")["lease_token"]
        if outcome:
            self.send("finish", task_id, at + 5, **run, outcome=outcome, **report)


def write(history, events, place=None):
    batch = Batch()
    batch.add_events(json.dumps(events).encode(), place or RecordPosition(0, next(OFFSETS), 0))
    history.write(batch)


def every(read, limit):
    items, position = [], None
    while True:
        page = read(position, limit)
        items += page.items
        assert len(page.items) <= limit
        if (position := page.next_position) is None:
            return items


def attempts_of(history, task_id, limit=2):
    return every(lambda *page: history.attempts("default", task_id, *page), limit)


def contents(history):
    tasks = every(lambda *page: history.tasks(TaskFilter(), *page), 2)
    ids = sorted({task.task_id for task in tasks})
    runs = every(lambda *page: history.runs("default", "often", *page), 2)
    return tasks, [history.task("default", each) for each in ids], [attempts_of(history, each) for each in ids], runs


def eventful_story():
    story = Story()
    story.send("schedule", AWKWARD, **WORK, payload={"cents": 1}, retry={"max_attempts": 2, "initial_ms": 0})
    story.attempt(AWKWARD, T, "released")
    story.attempt(AWKWARD, T + 10)
    story.attempt(AWKWARD, T + 2_000, "failed", error="a zero \0 byte", logs="\0")
    story.send("retry", AWKWARD, T + 3_000)
    story.attempt(AWKWARD, T + 3_000, "succeeded", result=["\0"])
    story.send("schedule", AWKWARD, T + 4_000, **WORK, payload="again")
    story.attempt(AWKWARD, T + 4_000, "succeeded")
    story.send("schedule", "often", T + 4_000, **WORK, every_ms=DAY)
    for day in range(1, 6):
        story.attempt("often", T + 4_000 + day * DAY, "succeeded" if day < 5 else None)
    story.send("schedule", "often", T + 4_000 + 5 * DAY, **WORK, cron="@daily", payload=2, on_conflict="replace")
    return story


def test_events_in_any_order_and_any_number_of_times_give_the_same_rows(open_history):
    events, chance = eventful_story().events, Random(1)
    write(history := open_history(), events)
    tasks, [latest, often], [attempts, repeated], runs = expected = contents(history)
    assert [(task.task_id, task.state, task.last_error) for task in tasks] == [
        (AWKWARD, "succeeded", "a zero ␀ byte"),
        (AWKWARD, "succeeded", None),
        ("often", "pending", None),
    ]
    assert (latest.payload, often.cron, often.every_ms, often.payload, often.execute_at) == (
        "again",
        "@daily",
        None,
        2,
        None,
    )
    assert [(each.attempt, each.state, each.result, each.logs) for each in attempts] == [
        (1, "succeeded", None, None),
        (1, "succeeded", '["\\u0000"]', None),
        (2, "failed", None, "␀"),
        (1, "lost", None, None),
    ]
    assert [each.state for each in repeated] == [each.state for each in runs] == ["running", *["succeeded"] * 4]

    for arrange in (lambda: events[::-1], lambda: chance.sample(2 * events, 2 * len(events))):
        history, rest = open_history(), arrange()
        while rest:
            size = chance.choice((1, 1, 1, 9))
            write(history, rest[:size])
            rest = rest[size:]
        assert contents(history) == expected


def test_each_column_of_a_task_is_merged_with_exactly_one_guard():
    merged = [name for group in merging.TASK for name in group.columns]
    assert sorted(merged) == sorted(each.name for each in schema.tasks.columns if not each.primary_key)
    assert all(group.guard in group.columns for group in merging.TASK)


def test_digits_survive_and_no_record_stops_a_batch(open_history):
    story, batch, digits = Story(), Batch(), b'{"n": 1.10, "big": 123456789012345678901234567890}'
    story.send("schedule", "a", payload="DIGITS")
    [event] = story.events
    flaws = [{"task_id": "x" * 9_000}, {"priority": 2**70}, {"at": -1}, {"target": 7}, {"state": None}]
    for value in (
        b"",
        b"\xff",
        b"{}",
        b"[" * 100_000,
        json.dumps([7, *(event | {"run_id": "r"} | each for each in flaws)]).encode(),
    ):
        batch.add_events(value, RecordPosition(0, 0, 0))
        batch.add_rejection(value, 0)
    batch.add_events(
        json.dumps([event, event | {"task_id": "\0", "target": {"type": "later"}}])
        .encode()
        .replace(b'"DIGITS"', digits),
        RecordPosition(0, 1, 0),
    )
    batch.add_rejection(b'{"error":{"code":"invalid","message":"\\u0000"},"partition":0,"offset":1}', 5)
    (history := open_history()).write(batch)
    assert bytes(history.task("default", "a").payload_json) == digits
    assert [task.task_id for task in history.tasks(TaskFilter(), None, 9).items] == ["a", "␀"]
    assert [(row.rejected_at, row.tenant) for row in history.rejections(None, None, None, 9).items] == [(5, None)]
    assert history.rejections("default", None, None, 9).items == []


@pytest.mark.parametrize(
    "number", ["120.50", "12345678901234567.89", "123456789012345678901234567890", "-0.0", "1E+400"]
)
def test_payloads_and_results_reach_the_api_with_every_digit(open_history, number):
    story, batch = Story(), Batch()
    story.send("schedule", "a", T, **WORK, payload="NUMBER")
    story.attempt("a", T, "succeeded", result="NUMBER")
    batch.add_events(json.dumps(story.events).replace('"NUMBER"', number).encode(), RecordPosition(0, 0, 0))
    (history := open_history()).write(batch)
    task, [attempt] = views.task(history.task("default", "a")), attempts_of(history, "a")
    shown = [task.payload_json, task.result_json, views.attempt(attempt).result]
    assert [bytes(each).decode() for each in shown] == [number] * 3


def test_the_longest_ids_and_texts_fit_the_stores_and_their_indexes(open_history):
    """PostgreSQL limits an index's row to 2,704 bytes, and these characters do not compress."""
    story, chance = Story(), Random(3)
    task_id, handler, logs = (
        "".join(chr(chance.randrange(0x20000, 0xE0000)) for _ in range(n)) for n in (200, 200, 16_000)
    )
    names = {"queue": "q" * 64, "target": {"type": "handler", "name": handler}}
    story.send("schedule", task_id, T, **WORK | names, payload="x" * 250_000, priority=-(2**53 - 1))
    story.attempt(task_id, T, "failed", error="\\.\n\\N\t\r\uffff", logs=logs, retry_after_ms=TIME_MAX_MS)
    write(history := open_history(), story.events)
    [task] = history.tasks(TaskFilter("default", handler=handler, prefix=task_id), None, 9).items
    assert (task.state, history.task("default", task_id).last_error) == ("retry_wait", "\\.\n\\N\t\r\uffff")
    assert [each.logs for each in attempts_of(history, task_id)] == [logs]


def test_a_new_postgresql_database_must_be_able_to_hold_any_text(postgresql):
    url = postgresql.new_url("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    with contextlib.closing(History(Settings(database=url))) as history, pytest.raises(ConfigError, match="LATIN1"):
        history.group_suffix()


@pytest.mark.parametrize(
    "read",
    [
        lambda history: history.tasks(TaskFilter("default"), None, 100),
        lambda history: history.runs("default", "often", None, 100),
        lambda history: history.attempts("default", "often", None, 100),
        lambda history: history.rejections("default", None, None, 100),
        lambda history: history.failures("default", None, 100),
    ],
    ids=["tasks", "runs", "attempts", "rejections", "failures"],
)
def test_postgresql_sorts_no_rows_for_a_page_though_its_statistics_say_that_they_are_few(postgresql, read):
    """Statistics lag behind a table that grows, and each page would then fetch every row that matches."""
    with contextlib.closing(History(Settings(database=postgresql.new_url()))) as history:
        write(history, eventful_story().events)
        with history._database.transaction() as connection:
            connection.exec_driver_sql("ANALYZE")
        plans = []

        @listens_for(history._database.engine, "before_cursor_execute")
        def explain(connection, cursor, statement, parameters, *_):
            if statement.startswith("SELECT"):
                plans.append(str(cursor.execute(f"EXPLAIN {statement}", parameters).fetchall()))

        read(history)
    assert plans
    assert [plan for plan in plans if "Sort" in plan] == []


def test_attempts_with_long_and_short_logs_are_written_together(open_history):
    story, logs = Story(), ["🙂" * (4_000 if number % 3 else number + 1) for number in range(40)]
    for number, text in enumerate(logs):
        story.send("schedule", f"t{number}", T, **WORK)
        story.attempt(f"t{number}", T, "succeeded", logs=text)
    write(history := open_history(keep_history=timedelta(days=36_500)), story.events)
    assert [
        row.logs for number in range(40) for row in history.attempts("default", f"t{number}", None, 9).items
    ] == logs


def test_filters_agree_with_a_plain_search_however_few_rows_a_page_may_scan(open_history, monkeypatch):
    monkeypatch.setattr(task_lists, "_SCAN_MAX", 7)
    monkeypatch.setattr(task_lists, "_TENANTS_MAX", 1)
    story, chance, rows = Story(), Random(2), []
    for number in range(60):
        choices = {
            "tenant": ("a", "B"),
            "queue": ("q", "q", "r"),
            "handler": ("h", "i"),
            "state": ("pending", "canceled"),
        }
        rows.append(row := {name: chance.choice(values) for name, values in choices.items()})
        row["task_id"] = chance.choice(("a%", "a_", "A", "é", "é🙂")) + str(number)
        target = {"type": "handler", "name": row["handler"]}
        story.send("schedule", row["task_id"], tenant=row["tenant"], queue=row["queue"], target=target)
        if row["state"] == "canceled":
            story.send("cancel", row["task_id"], tenant=row["tenant"])
    write(history := open_history(), story.events)
    for row in rows:
        equal = {name: row[name] for name in choices if chance.random() < 0.5}
        prefix = row["task_id"][: chance.randrange(3)]
        wanted = TaskFilter(**equal, prefix=prefix or None)
        found = every(lambda *page, wanted=wanted: history.tasks(wanted, *page), chance.choice((2, 50)))
        matching = (each for each in rows if equal.items() <= each.items() and each["task_id"].startswith(prefix))
        assert [(each.tenant, each.task_id) for each in found] == sorted(
            (each["tenant"], each["task_id"]) for each in matching
        )

        def in_either_state(after, limit, wanted=wanted):
            filters = (structs.replace(wanted, state=state) for state in choices["state"])
            return history.search(list(filters), after, limit)

        in_any_state = structs.replace(wanted, state=None)
        assert every(in_either_state, 4) == every(lambda *page, wanted=in_any_state: history.tasks(wanted, *page), 50)


def test_retention_removes_what_has_ended_and_keeps_what_is_live(open_history):
    story, now_ms = Story(), int(time.time() * 1000)
    for task_id, age_ms in [("old", 3 * DAY), ("new", HOUR)]:
        story.send("schedule", f"{task_id}-live", now_ms - age_ms, delay_ms=9 * DAY)
        story.send("schedule", task_id, now_ms - age_ms, **WORK)
        story.attempt(task_id, now_ms - age_ms, "succeeded")
    write(history := open_history(keep_history=timedelta(days=2)), story.events)
    assert not history.prune(now_ms)
    assert [task.task_id for task in history.tasks(TaskFilter(), None, 9).items] == ["new", "new-live", "old-live"]
    assert [len(attempts_of(history, each)) for each in ("old", "new")] == [0, 1]


def test_agents_that_start_together_agree_on_the_schema_and_refuse_one_that_is_not_theirs(open_history, new_stores):
    stores = new_stores()
    with ThreadPoolExecutor(4) as pool:
        [reading] = set(pool.map(History.group_suffix, [open_history(stores) for _ in range(4)]))
    assert open_history(stores).group_suffix(reset=True) != reading
    with pytest.raises(ConfigError, match="the history of the namespace dueline"):
        open_history(stores, namespace="other").group_suffix()
    database = database_at(stores["database"])
    with database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "dueline_version"})
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql("UPDATE dueline_version SET version_num = '99'")
    database.engine.dispose()
    with pytest.raises(ConfigError, match="upgrade dueline") as raised:
        open_history(stores).group_suffix()
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize(
    "wrong", [{"database": "mysql://a:sesame@b"}, {"database": "sqlite:///no/such.db"}, {"attempts_database": "sesame"}]
)
def test_a_wrong_url_is_refused_and_not_quoted(wrong):
    with pytest.raises(ConfigError, match="database must") as raised:
        History(replace(Settings(), **wrong))
    assert "sesame" not in str(raised.value)


def test_a_database_of_format_1_opens_whole():
    with contextlib.closing(sqlite3.connect("dueline-history.db")) as connection:
        connection.executescript((ROOT / "tests/formats/history-1.sql").read_text())
    with contextlib.closing(History(Settings())) as history:
        tasks, [latest, often], [attempts, repeated], runs = contents(history)
    assert (len(tasks), latest.payload, often.cron, len(repeated), len(runs)) == (3, "again", "@daily", 5, 5)
    assert [each.state for each in attempts] == ["succeeded", "succeeded", "failed", "lost"]


def test_trends_count_a_record_once_however_often_it_is_read(open_history):
    events, history = eventful_story().events, open_history()
    for _ in range(2):
        for offset, event in enumerate(events):
            write(history, [event], RecordPosition(0, offset, event["at"]))
    counts = history.activity(None, T - DAY, 30 * DAY)
    assert [counts[0, each] for each in ("added", "started", "failed")] == [8, 10, 2]
    assert (history.activity("default", T - DAY, 30 * DAY), history.activity("other", 0, DAY)) == (counts, {})
    for tenant in (None, "default"):
        failures = every(lambda *page, tenant=tenant: history.failures(tenant, *page), 1)
        assert [(each.attempt, each.state) for each in failures] == [(2, "failed"), (1, "retry_wait")]
    assert history.failures("other", None, 9).items == []


def test_what_is_coming_up_counts_one_offs_and_each_time_of_a_schedule(open_history):
    story, midnight = Story(), (T // DAY + 1) * DAY
    for number, after_ms in enumerate([0, HOUR - 1, HOUR, DAY, 5]):
        story.send("schedule", f"once-{number}", execute_at=midnight + after_ms)
    story.send("cancel", "once-4")
    story.send("schedule", "theirs", tenant="other", execute_at=midnight)
    story.send("schedule", "cron", cron="0,30 5 * * *", timezone="Asia/Tokyo")
    story.send("schedule", "interval", every_ms=HOUR // 4, start_at=midnight + 2 * HOUR, end_at=midnight + 3 * HOUR)
    write(history := open_history(), story.events)
    for tenant, first_hour in [("default", 2), (None, 3)]:
        hours = read_upcoming(history, tenant, midnight).hours
        assert {hour: count for hour, count in enumerate(hours) if count} == {0: first_hour, 1: 1, 2: 4, 3: 1, 20: 2}

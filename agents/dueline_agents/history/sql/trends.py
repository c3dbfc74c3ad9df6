"""Counts by the minute, and other sums for the dashboard.

Unlike a row, a count is changed by a record that is read twice. So each is saved together with how far its
partition has been counted.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, Final

from msgspec.structs import astuple, replace
from sqlalchemy import Connection, Select, case, func, literal, select, union_all, update

from dueline_agents.history.model import ALL_TENANTS, Backlog, FailureGroup, RecordPosition, Sums, merging
from dueline_agents.history.sql import schema, upserts
from dueline_agents.history.sql.databases import Database
from dueline_topics import State

_BACKLOG_MAX: Final = 20_000


def add(database: Database, connection: Connection, records: Sequence[Sums]) -> None:
    """Call it last in its transaction: all agents add to the same rows."""
    if not (unseen := _mark_counted(database, connection, records)):
        return
    for table, counts in (
        (schema.activity, [each.activity for each in unseen]),
        (schema.work, [each.work for each in unseen]),
    ):
        if rows := _totals(counts):
            database.upsert(connection, table, upserts.merging_by((), adding="amount"), rows)
    groups: dict[tuple[str, str], FailureGroup] = {}
    for group in (group for each in unseen for group in each.groups):
        merging.merge(groups, key := (group.tenant, group.cause), replace(group, count=0), merging.GROUP)
        groups[key].count += group.count
    if rows := [astuple(groups[key]) for key in sorted(groups)]:
        database.upsert(connection, schema.failure_groups, upserts.merging_by(merging.GROUP, adding="count"), rows)


def _mark_counted(database: Database, connection: Connection, records: Sequence[Sums]) -> list[Sums]:
    """Returns those that had not been counted."""
    if not records:
        return []
    numbers = sorted({each.record.partition for each in records})
    unread = [(number, -1, 0) for number in numbers]
    database.upsert(connection, schema.progress, upserts.merging_by(merging.KEEP_FIRST), unread)
    locked = select(schema.progress).where(schema.progress.c.partition.in_(numbers)).order_by("partition")
    reached = {row[0]: RecordPosition(*row) for row in connection.execute(locked.with_for_update())}
    unseen = []
    for sums in records:
        record, last = sums.record, reached[sums.record.partition]
        # A later time at an earlier offset means that the topic was made anew.
        if record.offset > last.offset or record.at_ms > last.at_ms:
            reached[record.partition] = RecordPosition(record.partition, record.offset, max(record.at_ms, last.at_ms))
            unseen.append(sums)
    for number, offset, at_ms in reached.values():
        its_row = update(schema.progress).where(schema.progress.c.partition == number)
        connection.execute(its_row.values(offset=offset, written_at=at_ms))
    return unseen


def _totals(counts: Iterable[Counter[Any]]) -> list[tuple[Any, ...]]:
    """As rows, for each tenant and for all together."""
    total = Counter[tuple[Any, ...]]()
    for (tenant, *rest), count in (item for each in counts for item in each.items()):
        total[tenant, *rest] += count
        total[ALL_TENANTS, *rest] += count
    return [(*key, total[key]) for key in sorted(total)]


def progress(connection: Connection) -> dict[int, int]:
    """By partition of `events`, the offset of the last record that is stored."""
    return {row[0]: row[1] for row in connection.execute(select(schema.progress))}


def activity(connection: Connection, tenant: str | None, first_ms: int, step_ms: int) -> Counter[tuple[int, str]]:
    """By the number of the step from `first_ms`, and by measure."""
    columns = schema.activity.c
    step = ((columns.minute - first_ms) // step_ms).label("step")
    query = select(step, columns.measure, func.sum(columns.amount)).group_by("step", columns.measure)
    rows = connection.execute(query.where(columns.tenant == (tenant or ALL_TENANTS), columns.minute >= first_ms))
    return Counter({(number, measure): int(count) for number, measure, count in rows})


def work(connection: Connection, tenant: str | None, first_ms: int) -> list[tuple[str, int, str, int]]:
    """Each count of a work, a minute and a measure."""
    columns = schema.work.c
    query = select(columns.work, columns.minute, columns.measure, columns.amount)
    rows = connection.execute(query.where(columns.tenant == (tenant or ALL_TENANTS), columns.minute >= first_ms))
    return [(label, minute_ms, measure, amount) for label, minute_ms, measure, amount in rows]


def backlog(connection: Connection, tenant: str | None, now_ms: int) -> tuple[list[Backlog], bool]:
    """Of the oldest tasks that are past their time, and whether those are all."""
    columns = schema.tasks.c
    is_due = (columns.state != State.RUNNING) & (func.coalesce(columns.retry_at, 0) <= now_ms)
    past = select(columns.queue, columns.work, case((is_due, 1), else_=0).label("due"))
    oldest = past.where(*_coming(tenant), columns.execute_at <= now_ms).order_by(columns.execute_at)
    seen = union_all(select(oldest.limit(_BACKLOG_MAX).subquery()), _due_runs(tenant, now_ms)).subquery().c
    query = select(seen.queue, seen.work, func.sum(seen.due), func.count()).group_by(seen.queue, seen.work)
    rows = connection.execute(query).all()
    is_whole = sum(count for *_, count in rows) < _BACKLOG_MAX
    return [Backlog(queue, work, due) for queue, work, due, _ in rows if due], is_whole


def _due_runs(tenant: str | None, now_ms: int) -> Select[Any]:
    """A schedule's run has its queue and its work in the schedule's row."""
    runs, columns = schema.runs.c, schema.tasks.c
    waiting = select(runs.tenant, runs.task_id).where(schema.HAS_NOT_STARTED, runs.execute_at <= now_ms)
    waiting = waiting if tenant is None else waiting.where(runs.tenant.concat("") == tenant)
    run = waiting.order_by(runs.execute_at).limit(_BACKLOG_MAX).subquery().c
    is_its = (columns.tenant == run.tenant, columns.task_id == run.task_id)
    latest = [select(each).where(*is_its).order_by(columns.run_id.desc()).limit(1) for each in columns["queue", "work"]]
    return select(*(each.scalar_subquery() for each in latest), literal(1)).select_from(run.tenant.table)


def failure_groups(connection: Connection, tenant: str | None, limit: int, work: str | None) -> list[FailureGroup]:
    """The largest first."""
    table = schema.failure_groups
    query = select(table) if tenant is None else select(table).where(table.c.tenant == tenant)
    query = query if work is None else query.where(table.c.work == work)
    largest = query.order_by(table.c["count"].desc(), table.c.last_at.desc(), *table.primary_key).limit(limit)
    return [FailureGroup(*row) for row in connection.execute(largest)]


def one_offs_due(connection: Connection, tenant: str | None, edges_ms: Sequence[int]) -> list[int]:
    """How many pending tasks that run once fall due from each edge up to the next."""
    columns = schema.tasks.c
    scope = _coming(tenant)
    counts = [
        select(func.count()).select_from(schema.tasks).where(*scope, columns.execute_at.between(first, end - 1))
        for first, end in pairwise(edges_ms)
    ]
    return list(connection.execute(select(*(each.scalar_subquery() for each in counts))).one())


def _coming(tenant: str | None) -> list[Any]:
    """A plain comparison would tempt the planner to walk all of the tenant's tasks."""
    return [schema.IS_COMING, *([] if tenant is None else [schema.tasks.c.tenant.concat("") == tenant])]

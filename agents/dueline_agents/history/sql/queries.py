"""Reads the lists that go from the newest to the oldest. Each page is a bounded walk along one index."""

from collections.abc import Callable
from typing import Final, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, select, tuple_

from dueline_agents.history.model import (
    RELEASED,
    AttemptRow,
    ChangeRow,
    FailureRow,
    Page,
    Position,
    RejectionRow,
    RunRow,
    storable,
)
from dueline_agents.history.sql import schema
from dueline_topics.limits import ID_CHARS_MAX

T = TypeVar("T")

_SORT_MAX: Final = 3_000


def runs(connection: Connection, tenant: str, task_id: str, before: Position | None, limit: int) -> Page[RunRow]:
    return _newest_first(connection, schema.runs, RunRow, {"tenant": tenant, "task_id": task_id}, before, limit)


def attempts(
    connection: Connection, tenant: str, task_id: str, before: Position | None, limit: int
) -> Page[AttemptRow]:
    name, has_run = {"tenant": tenant, "task_id": task_id}, schema.attempts.c.state != RELEASED
    return _newest_first(connection, schema.attempts, AttemptRow, name, before, limit, has_run)


def rejections(
    connection: Connection, tenant: str | None, task_id: str | None, before: Position | None, limit: int
) -> Page[RejectionRow]:
    equal = {name: value for name, value in {"tenant": tenant, "task_id": task_id}.items() if value is not None}
    return _newest_first(connection, schema.rejections, RejectionRow, equal, before, limit)


def rejections_by_prefix(connection: Connection, tenant: str | None, prefix: str, limit: int) -> Page[RejectionRow]:
    """One page only: the newest among the first ids that begin so."""
    columns, first = schema.rejections.c, storable(prefix)
    query = select(*schema.rejections.primary_key).where(
        columns.task_id >= first, columns.task_id <= first + "\U0010ffff" * ID_CHARS_MAX
    )
    query = query if tenant is None else query.where(columns.tenant.concat("") == tenant)
    keys = sorted(connection.execute(query.order_by(columns.task_id).limit(_SORT_MAX)), reverse=True)[:limit]
    names = schema.rejections.primary_key.columns.keys()
    its_row = [select(schema.rejections).filter_by(**dict(zip(names, key, strict=True))) for key in keys]
    return Page([RejectionRow(*row) for each in its_row for row in connection.execute(each)], None)


def changes(connection: Connection, tenant: str, task_id: str, before: Position | None, limit: int) -> Page[ChangeRow]:
    """A position is one among the task's attempts."""
    return _newest_first(connection, schema.changes, ChangeRow, {"tenant": tenant, "task_id": task_id}, before, limit)


def failures(connection: Connection, tenant: str | None, before: Position | None, limit: int) -> Page[FailureRow]:
    if tenant is None:
        return _newest_first(connection, schema.failures, FailureRow, {}, before, limit)
    # A position has the same parts with a tenant as without.
    page = _newest_first(
        connection, schema.failures, FailureRow, {"tenant": tenant}, before and (before[0], *before[2:]), limit
    )
    return Page(page.items, page.next_position and (page.next_position[0], tenant, *page.next_position[1:]))


def _newest_first(
    connection: Connection,
    table: Table,
    make: Callable[..., T],
    equal: dict[str, str],
    before: Position | None,
    limit: int,
    *conditions: ColumnElement[bool],
) -> Page[T]:
    order = [each for each in table.primary_key if each.name not in equal]
    query = select(table).where(*(table.c[name] == value for name, value in equal.items()), *conditions)
    if before is not None:
        query = query.where(tuple_(*order) < before)
    rows = connection.execute(query.order_by(*(each.desc() for each in order)).limit(limit + 1)).all()
    next_position = tuple(rows[limit - 1]._mapping[each] for each in order) if len(rows) > limit else None
    return Page([make(*row) for row in rows[:limit]], next_position)

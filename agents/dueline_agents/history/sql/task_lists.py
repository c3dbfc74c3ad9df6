"""Finds tasks. Each page is a bounded walk along one index."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from msgspec import Raw, ValidationError, json
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, FromClause, Select, and_, case, func, select, tuple_, union_all

from dueline import Task
from dueline._telemetry.causes import cause_of
from dueline_agents.history.model import SCHEDULE, Page, Position, TaskFilter, storable
from dueline_agents.history.sql import schema
from dueline_topics import State
from dueline_topics.limits import ID_CHARS_MAX, TIME_MAX_MS

Condition = ColumnElement[bool]

# With several filters, a page ends after it has looked at this many rows.
_SCAN_MAX: Final = 3_000
# A span of time with no more tasks than this is sorted. A larger one has enough for any walk to meet.
_SORT_MAX: Final = 10_000
_TENANTS_MAX: Final = 25
_INDEXED: Final = ("state", "queue", "handler", "kind", "cause")
_KEY: Final = ("tenant", "task_id", "run_id")
_SHOWN: Final = (*_KEY, "state", "queue", "priority", "execute_at", "created_at", "updated_at", "attempt")
_SUMMARY: Final = (*_SHOWN, "last_error", "retry_at", "definition")
_SEARCHED: Final = [schema.tasks.c[name] for name in (*_SUMMARY, "handler", "kind", "cause", "tags", "ended_at")]
_decode_fields: Final = json.Decoder(dict[str, Raw]).decode
_decode_task: Final = json.Decoder(Task).decode


def task(connection: Connection, tenant: str, task_id: str) -> Task | None:
    """The latest use of that id. Run ids begin with their time."""
    columns = schema.tasks.c
    query = select(*columns[*_SUMMARY, "payload", "result"]).where(columns.tenant == tenant, columns.task_id == task_id)
    row = connection.execute(query.order_by(columns.run_id.desc()).limit(1)).first()
    if row is None:
        return None
    return _task(row, last_error=row.last_error, payload=Raw(row.payload or "null"), result=Raw(row.result or "null"))


def tasks(connection: Connection, wanted: TaskFilter, after: Position | None, limit: int) -> Page[Task]:
    """By tenant and id, without payloads and results, and with only the cause of each one's last error."""
    if wanted.tenant is None and wanted.prefix:
        return _tenant_by_tenant(connection, wanted, after, limit)
    seen, edge = _candidates(connection, wanted, after, limit)
    query = select(*seen.c[_SUMMARY]).where(*_scope(seen, wanted, after), *_conditions(seen, wanted))
    rows = connection.execute(query.order_by(*seen.c[_KEY]).limit(limit + 1)).all()
    outcome = {"last_outcome": wanted.run_state} if wanted.run_state else {}
    found = [_task(row, last_error=row.last_error and cause_of(row.last_error), **outcome) for row in rows[:limit]]
    return Page(found, tuple(rows[limit - 1][: len(_KEY)]) if len(rows) > limit else edge)


def joined(pages: Sequence[Page[Task]], limit: int) -> Page[Task]:
    """One page of `tasks` from several that began at the same position. It goes no further than all of them do."""
    edge = min((page.next_position for page in pages if page.next_position is not None), default=None)
    found = {(each.tenant, each.task_id, each.run_id): each for page in pages for each in page.items}
    keys = sorted(key for key in found if edge is None or key <= edge)
    return Page([found[key] for key in keys[:limit]], keys[limit - 1] if len(keys) > limit else edge)


def _tenant_by_tenant(connection: Connection, wanted: TaskFilter, after: Position | None, limit: int) -> Page[Task]:
    """A prefix is a range of an index only within a tenant."""
    column, found, record = schema.tasks.c.tenant, list[Task](), after or ("", "", "")
    tenant = connection.scalar(select(func.min(column)).where(column >= record[0]))
    for _ in range(_TENANTS_MAX):
        if tenant is None or len(found) == limit:
            break
        start = record if tenant == record[0] else None
        page = tasks(connection, replace(wanted, tenant=tenant), start, limit - len(found))
        found += page.items
        if page.next_position is not None:
            return Page(found, page.next_position)
        tenant = connection.scalar(select(func.min(column)).where(column > tenant))
    return Page(found, None if tenant is None else (tenant, "", ""))


def _candidates(
    connection: Connection, wanted: TaskFilter, after: Position | None, limit: int
) -> tuple[FromClause, Position | None]:
    """The rows to look through, and where they stop unless they are all that there are."""
    has_span = (wanted.since_ms, wanted.until_ms) != (None, None)
    if has_span and not wanted.run_state and (span := _if_few_in_span(connection, wanted)) is not None:
        return span, None
    walks = [_along_column(wanted, after, name, value) for name, value in _equalities(wanted).items()]
    walks += [_along_tag(wanted, after, tag) for tag in wanted.tags]
    walks = walks or [select(*_SEARCHED).where(*_scope(schema.tasks, wanted, after)).order_by(*schema.tasks.c[_KEY])]
    if len(walks) == 1 and not (has_span or wanted.run_state or wanted.tags):
        return walks[0].limit(limit + 1).subquery(), None
    walk, edge = _furthest_walk(connection, walks)
    return walk.limit(_SCAN_MAX).subquery(), edge


def _equalities(wanted: TaskFilter) -> dict[str, str]:
    wanted = replace(wanted, kind=SCHEDULE, cause=None) if wanted.run_state else wanted
    return {name: storable(value) for name in _INDEXED if (value := getattr(wanted, name))}


def _conditions(rows: FromClause, wanted: TaskFilter) -> Iterator[Condition]:
    columns, span = rows.c, _span(wanted)
    yield from (columns[name] == value for name, value in _equalities(wanted).items())
    # SQLite's LIKE ignores letter case.
    yield from (func.replace(columns.tags, f"\n{tag}\n", "") != columns.tags for tag in wanted.tags)
    if wanted.run_state:
        runs = schema.runs.c
        causes = [runs.cause == wanted.cause] if wanted.cause else []
        fits = case((and_(runs.state == wanted.run_state, runs.updated_at.between(*span), *causes), 1), else_=0)
        telling = select(fits).where(runs.state.in_([wanted.run_state, State.FAILED, State.SUCCEEDED, State.EMITTED]))
        its_own = telling.where(runs.tenant == columns.tenant, runs.task_id == columns.task_id)
        yield its_own.order_by(runs.execute_at.desc(), runs.run_id.desc()).limit(1).scalar_subquery() == 1
        yield columns.ended_at.is_(None)
    elif span != (0, TIME_MAX_MS):
        yield func.coalesce(columns.ended_at, case((columns.kind.is_(None), columns.execute_at))).between(*span)


def _span(wanted: TaskFilter) -> tuple[int, int]:
    return wanted.since_ms or 0, TIME_MAX_MS if wanted.until_ms is None else wanted.until_ms - 1


def _if_few_in_span(connection: Connection, wanted: TaskFilter) -> FromClause | None:
    columns, span = schema.tasks.c, _span(wanted)
    parts = [
        select(*_SEARCHED).where(columns.ended_at.between(*span)).order_by(columns.ended_at),
        select(*_SEARCHED).where(schema.IS_COMING, columns.execute_at.between(*span)).order_by(columns.execute_at),
    ]
    for part, time in zip(parts, (columns.ended_at, columns.execute_at), strict=True):
        if connection.execute(part.with_only_columns(time).offset(_SORT_MAX).limit(1)).first():
            return None
    return union_all(*(select(part.limit(2 * _SORT_MAX).subquery()) for part in parts)).subquery()


def _scope(rows: FromClause, wanted: TaskFilter, after: Position | None) -> list[Condition]:
    """It has one lower bound at most, because a database may start from either of two."""
    columns = rows.c
    if wanted.tenant is None:
        return [] if after is None else [tuple_(*columns[_KEY]) > after]
    scope, start = [columns.tenant == wanted.tenant], after[1:] if after else ()
    if wanted.prefix:
        prefix = storable(wanted.prefix)
        scope.append(columns.task_id <= prefix + "\U0010ffff" * ID_CHARS_MAX)
        start = max(start, (prefix, ""))
    return [*scope, tuple_(*columns[_KEY[1:]]) > start] if start else scope


def _along_column(wanted: TaskFilter, after: Position | None, name: str, value: str) -> Select[Any]:
    """Only that column's index has this order. After `=`, PostgreSQL would think that the primary key's has it too."""
    column, scope = schema.tasks.c[name], _scope(schema.tasks, wanted, after)
    return select(*_SEARCHED).where(column.in_([value, value]), *scope).order_by(column, *schema.tasks.c[_KEY])


def _along_tag(wanted: TaskFilter, after: Position | None, tag: str) -> Select[Any]:
    tags = schema.tags
    joined_by_key = tags.outerjoin(schema.tasks, and_(*(tags.c[name] == schema.tasks.c[name] for name in _KEY)))
    walk = select(*tags.c[_KEY], *_SEARCHED[len(_KEY) :]).select_from(joined_by_key)
    return walk.where(tags.c.tag.in_([tag, tag]), *_scope(tags, wanted, after)).order_by(*tags.primary_key)


def _furthest_walk(connection: Connection, walks: Sequence[Select[Any]]) -> tuple[Select[Any], Position | None]:
    """The one that gets furthest in `_SCAN_MAX` rows, and where it stops unless it reaches the end."""
    edges = []
    for walk in walks:
        keys = walk.with_only_columns(*walk.selected_columns[_KEY])
        if (edge := connection.execute(keys.offset(_SCAN_MAX - 1).limit(1)).first()) is None:
            return walk, None
        edges.append(tuple(edge))
    return walks[edges.index(max(edges))], max(edges)


def _task(row: Any, **more: object) -> Task:
    """A schedule's next time is not known here, since its firings do not tell of it."""
    fields: dict[str, Any] = dict(zip(_SHOWN, row, strict=False)) | more
    definition = _decode_fields(row.definition or "{}")
    if definition.pop("has_args", None) and "payload" in fields:
        fields["args"] = fields.pop("payload")
    fields["execute_at"] = None if "overlap" in definition else row.retry_at or row.execute_at
    try:
        return _decode_task(json.encode(definition | fields))
    except ValidationError:  # A later version has defined it.
        return _decode_task(json.encode(fields))

"""One namespace's history: a SQL database, and perhaps Cassandra for the attempts."""

import contextlib
import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Final

from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection, Table, delete, insert, select, tuple_, update

from dueline import ConfigError, Task
from dueline.settings import Settings
from dueline_agents.history.cassandra.address import Address
from dueline_agents.history.model import (
    AttemptRow,
    Backlog,
    Batch,
    ChangeRow,
    FailureGroup,
    FailureRow,
    Page,
    Position,
    RejectionRow,
    RunRow,
    TaskFilter,
    merging,
)
from dueline_agents.history.sql import database_at, queries, schema, task_lists, trends, upserts
from dueline_topics.durations import milliseconds
from dueline_topics.limits import TIME_MIN_MS

if TYPE_CHECKING:
    from dueline_agents.history.cassandra.store import CassandraAttempts

_PRUNED_AT_ONCE: Final = 2_000
_AGES: Final = (
    schema.tasks.c.ended_at,
    schema.runs.c.updated_at,
    schema.attempts.c.started_at,
    schema.rejections.c.rejected_at,
    schema.failures.c.failed_at,
    schema.failure_groups.c.last_at,
    schema.changes.c.at,
    schema.activity.c.minute,
    schema.work.c.minute,
)
_KEEP_WORK_MS: Final = 7_200_000


class History:
    """The store of one namespace's history.

    Threads can share it. It connects and migrates on first use, and any method may raise `Unavailable`.
    """

    def __init__(self, settings: Settings) -> None:
        self._namespace = settings.namespace
        self._keep_ms = milliseconds(settings.keep_history)
        self._database = database_at(settings.database or f"sqlite:///{settings.namespace}-history.db")
        self._address = Address.parse(settings.attempts_database) if settings.attempts_database else None
        self._cassandra: CassandraAttempts | None = None
        self._is_migrated = False
        self._opening = threading.Lock()

    def __str__(self) -> str:
        return self._database.name + (f", with attempts in {self._address}" if self._address else "")

    def group_suffix(self, *, reset: bool = False) -> str:
        """The name under which agents keep their offsets. With a new one, they read the topics from the start."""
        self._attempts_elsewhere()
        with self._transaction() as connection:
            if reset:
                connection.execute(update(schema.source).values(reading=_new_group_suffix()))
            return str(connection.scalar(select(schema.source.c.reading)))

    def write(self, batch: Batch) -> None:
        """If it fails, write the same batch again."""
        if cassandra := self._attempts_elsewhere():
            cassandra.write(batch.attempts.values())
        with self._transaction() as connection:
            self._upsert(connection, schema.tasks, merging.TASK, batch.tasks.items())
            self._upsert(connection, schema.runs, merging.RUN, batch.runs.items())
            self._upsert(connection, schema.attempts, merging.ATTEMPT, () if cassandra else batch.attempts.items())
            self._upsert(connection, schema.rejections, merging.KEEP_FIRST, batch.rejections.items())
            self._upsert(connection, schema.failures, merging.KEEP_FIRST, batch.failures.items())
            self._upsert(connection, schema.changes, merging.KEEP_FIRST, batch.changes.items())
            self._upsert(connection, schema.tags, merging.KEEP_FIRST, batch.tags.items())
            trends.add(self._database, connection, batch.sums)

    def prune(self, now_ms: int) -> bool:
        """Delete some of what is past its retention. True if there may be more. The manual clock's rows stay."""
        counts = []
        for age in _AGES:
            keep_ms = min(self._keep_ms, _KEEP_WORK_MS) if age.table is schema.work else self._keep_ms
            key, is_old = list(age.table.primary_key), age.between(TIME_MIN_MS, now_ms - keep_ms)
            old = select(*key).where(is_old).order_by(age).limit(_PRUNED_AT_ONCE)
            with self._transaction() as connection:
                if age.table is schema.tasks:
                    of_task = tuple_(*(schema.tags.c[each.name] for each in key))
                    connection.execute(delete(schema.tags).where(of_task.in_(old)))
                counts.append(connection.execute(delete(age.table).where(tuple_(*key).in_(old), is_old)).rowcount)
        return _PRUNED_AT_ONCE in counts

    def task(self, tenant: str, task_id: str) -> Task | None:
        with self._index_walk() as connection:
            return task_lists.task(connection, tenant, task_id)

    def tasks(self, wanted: TaskFilter, after: Position | None, limit: int) -> Page[Task]:
        with self._index_walk() as connection:
            return task_lists.tasks(connection, wanted, after, limit)

    def search(self, any_of: Sequence[TaskFilter], after: Position | None, limit: int) -> Page[Task]:
        return task_lists.joined([self.tasks(each, after, limit) for each in any_of], limit)

    def runs(self, tenant: str, task_id: str, before: Position | None, limit: int) -> Page[RunRow]:
        with self._index_walk() as connection:
            return queries.runs(connection, tenant, task_id, before, limit)

    def attempts(self, tenant: str, task_id: str, before: Position | None, limit: int) -> Page[AttemptRow]:
        if cassandra := self._attempts_elsewhere():
            return cassandra.attempts(tenant, task_id, before, limit)
        with self._index_walk() as connection:
            return queries.attempts(connection, tenant, task_id, before, limit)

    def rejections(
        self, tenant: str | None, task_id: str | None, before: Position | None, limit: int
    ) -> Page[RejectionRow]:
        with self._index_walk() as connection:
            return queries.rejections(connection, tenant, task_id, before, limit)

    def failures(self, tenant: str | None, before: Position | None, limit: int) -> Page[FailureRow]:
        with self._index_walk() as connection:
            return queries.failures(connection, tenant, before, limit)

    def rejections_by_prefix(self, tenant: str | None, prefix: str, limit: int) -> Page[RejectionRow]:
        with self._index_walk() as connection:
            return queries.rejections_by_prefix(connection, tenant, prefix, limit)

    def changes(self, tenant: str, task_id: str, before: Position | None, limit: int) -> Page[ChangeRow]:
        with self._index_walk() as connection:
            return queries.changes(connection, tenant, task_id, before, limit)

    def failure_groups(self, tenant: str | None, limit: int, work: str | None = None) -> list[FailureGroup]:
        with self._transaction() as connection:
            return trends.failure_groups(connection, tenant, limit, work)

    def dismiss(self, tenant: str, cause: str) -> None:
        """Forgets a group of failures. Its tasks stay as they are, and the next such failure begins it anew."""
        with self._transaction() as connection:
            connection.execute(delete(schema.failure_groups).filter_by(tenant=tenant, cause=cause))

    def work(self, tenant: str | None, first_ms: int) -> list[tuple[str, int, str, int]]:
        with self._transaction() as connection:
            return trends.work(connection, tenant, first_ms)

    def backlog(self, tenant: str | None, now_ms: int) -> tuple[list[Backlog], bool]:
        with self._index_walk() as connection:
            return trends.backlog(connection, tenant, now_ms)

    def activity(self, tenant: str | None, first_ms: int, step_ms: int) -> Counter[tuple[int, str]]:
        with self._transaction() as connection:
            return trends.activity(connection, tenant, first_ms, step_ms)

    def one_offs_due(self, tenant: str | None, edges_ms: Sequence[int]) -> list[int]:
        with self._transaction() as connection:
            return trends.one_offs_due(connection, tenant, edges_ms)

    def progress(self) -> dict[int, int]:
        with self._transaction() as connection:
            return trends.progress(connection)

    def close(self) -> None:
        self._database.engine.dispose()
        if self._cassandra:
            self._cassandra.close()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Connection]:
        if not self._is_migrated:
            with self._migrated():
                pass
        with self._database.transaction() as connection:
            yield connection

    @contextlib.contextmanager
    def _index_walk(self) -> Iterator[Connection]:
        """A transaction whose queries follow an index and stop at their limit, and do not sort all that match."""
        with self._transaction() as connection:
            self._database.prefer_index_order(connection)
            yield connection

    @contextlib.contextmanager
    def _migrated(self) -> Iterator[None]:
        """Within it, no other process is changing a schema."""
        with self._opening, self._database.transaction() as connection:
            self._database.migrate(connection)
            if (owner := connection.scalar(select(schema.source.c.namespace))) is None:
                self._database.check_encoding(connection)
                connection.execute(insert(schema.source).values(namespace=self._namespace, reading=_new_group_suffix()))
            elif owner != self._namespace:
                raise ConfigError(f"{self._database.name} holds the history of the namespace {owner}; use another")
            yield
        self._is_migrated = True

    def _attempts_elsewhere(self) -> "CassandraAttempts | None":
        if self._address and not self._cassandra:
            from dueline_agents.history.cassandra.store import CassandraAttempts

            with self._migrated():
                self._cassandra = self._cassandra or CassandraAttempts(self._address, self._namespace, self._keep_ms)
        return self._cassandra

    def _upsert(
        self, connection: Connection, table: Table, rule: merging.MergeRule, rows: Collection[tuple[Position, Struct]]
    ) -> None:
        """In the order of their keys, so that two agents cannot deadlock."""
        if rows:
            self._database.upsert(
                connection, table, upserts.merging_by(rule), [astuple(row) for _, row in sorted(rows)]
            )


def _new_group_suffix() -> str:
    return uuid.uuid4().hex[:12]

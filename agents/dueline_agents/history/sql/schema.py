"""The SQL tables as they are today. `migrations/` brings a database here, and a test compares the two."""

from typing import Any, Final

from sqlalchemy import BigInteger, Boolean, Column, Index, MetaData, Table, Text, text

# Ids sort by their bytes on every database, which makes a prefix a range of an index.
_KEY: Final = Text().with_variant(Text(collation="C"), "postgresql")

# Not `state`, whose own index would then be used instead.
IS_COMING: Final = text("ended_at IS NULL AND kind IS NULL")
HAS_NOT_STARTED: Final = text("state IN ('pending', 'dispatched')")

metadata: Final = MetaData()


def _key(name: str, kind: Any = _KEY) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any = BigInteger) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _partial(name: str, condition: str, *columns: str) -> Index:
    return Index(f"dueline_tasks_by_{name}", *columns, sqlite_where=text(condition), postgresql_where=text(condition))


source: Final = Table("dueline_source", metadata, _key("namespace"), _required("reading", Text))
"""One row. Agents' offsets are kept under `reading`, so that they belong to this database."""

tasks: Final = Table(
    "dueline_tasks",
    metadata,
    _key("tenant"),
    _key("task_id"),
    _key("run_id"),
    _required("created_at"),
    _required("revision"),
    _required("state", _KEY),
    _required("queue", _KEY),
    _required("priority"),
    _required("execute_at"),
    _required("updated_at"),
    Column("ended_at", BigInteger),
    _required("attempt"),
    Column("result", Text),
    _required("defined_revision"),
    Column("handler", _KEY),
    Column("kind", _KEY),
    Column("definition", Text),
    Column("payload", Text),
    _required("error_revision"),
    Column("last_error", Text),
    Column("retry_at", BigInteger),
    Column("work", Text),
    Column("tags", Text),
    Column("cause", _KEY),
    *(Index(f"dueline_tasks_by_{name}", name, "tenant", "task_id", "run_id") for name in ("state", "queue")),
    *(
        _partial(name, f"{name} IS NOT NULL", name, "tenant", "task_id", "run_id")
        for name in ("handler", "kind", "cause")
    ),
    _partial("ended_at", "ended_at IS NOT NULL", "ended_at"),
    _partial("time", IS_COMING.text, "execute_at", "tenant", "ended_at", "kind"),
)

runs: Final = Table(
    "dueline_runs",
    metadata,
    _key("tenant"),
    _key("task_id"),
    _key("execute_at", BigInteger),
    _key("run_id"),
    _required("revision"),
    _required("state", Text),
    _required("updated_at"),
    _required("attempt"),
    Column("error", Text),
    Column("cause", Text),
    Index("dueline_runs_by_age", "updated_at"),
    Index("dueline_runs_by_time", "execute_at", sqlite_where=HAS_NOT_STARTED, postgresql_where=HAS_NOT_STARTED),
)

attempts: Final = Table(
    "dueline_attempts",
    metadata,
    _key("tenant"),
    _key("task_id"),
    _key("started_at", BigInteger),
    _key("run_id"),
    _key("revision", BigInteger),
    _required("of_schedule", Boolean),
    _required("attempt"),
    _required("execute_at"),
    Column("worker", Text),
    _required("state", Text),
    Column("ended_at", BigInteger),
    Column("result", Text),
    Column("error", Text),
    Column("logs", Text),
    Index("dueline_attempts_by_age", "started_at"),
)

rejections: Final = Table(
    "dueline_rejections",
    metadata,
    _key("rejected_at", BigInteger),
    _key("partition", BigInteger),
    _key("offset", BigInteger),
    Column("tenant", _KEY),
    Column("task_id", _KEY),
    _required("code", Text),
    _required("message", Text),
    Column("command", Text),
    Index("dueline_rejections_by_tenant", "tenant", "rejected_at", "partition", "offset"),
    Index("dueline_rejections_by_task", "task_id", "tenant", "rejected_at", "partition", "offset"),
)

failures: Final = Table(
    "dueline_failures",
    metadata,
    _key("failed_at", BigInteger),
    _key("tenant"),
    _key("task_id"),
    _key("run_id"),
    _key("revision", BigInteger),
    _required("queue", Text),
    _required("state", Text),
    _required("attempt"),
    _required("cause", Text),
    Index("dueline_failures_by_tenant", "tenant", "failed_at", "task_id", "run_id", "revision"),
)

failure_groups: Final = Table(
    "dueline_failure_groups",
    metadata,
    _key("tenant"),
    _key("cause"),
    Column("work", Text),
    _required("kind", Text),
    _required("place", Text),
    _required("count"),
    _required("first_at"),
    _required("last_at"),
    _required("sample_task_id", Text),
    _required("sample", Text),
    Index("dueline_failure_groups_by_age", "last_at"),
)

changes: Final = Table(
    "dueline_changes",
    metadata,
    _key("tenant"),
    _key("task_id"),
    _key("at", BigInteger),
    _key("run_id"),
    _key("revision", BigInteger),
    _required("type", Text),
    _required("execute_at"),
    Index("dueline_changes_by_age", "at"),
)

tags: Final = Table(
    "dueline_tags",
    metadata,
    _key("tag"),
    _key("tenant"),
    _key("task_id"),
    _key("run_id"),
    Index("dueline_tags_by_task", "tenant", "task_id", "run_id"),
)

work: Final = Table(
    "dueline_work",
    metadata,
    _key("tenant"),
    _key("minute", BigInteger),
    _key("work"),
    _key("measure"),
    _required("amount"),
    Index("dueline_work_by_age", "minute"),
)

activity: Final = Table(
    "dueline_activity",
    metadata,
    _key("tenant"),
    _key("minute", BigInteger),
    _key("measure"),
    _required("amount"),
    Index("dueline_activity_by_age", "minute"),
)

progress: Final = Table(
    "dueline_progress", metadata, _key("partition", BigInteger), _required("offset"), _required("written_at")
)

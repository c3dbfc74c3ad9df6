"""Tags, groups of failures, changes to tasks, and figures for each handler."""

from collections.abc import Iterator
from typing import Any

from alembic import op
from msgspec import Raw, json
from sqlalchemy import Row, text

from dueline._telemetry.causes import analyse
from dueline_agents.history.model import cause_id, work_of
from dueline_agents.history.sql.ddl import add, create, index

revision = "2"
down_revision = "1"

_ITS_ROW = "tenant = :tenant AND task_id = :task_id AND run_id = :run_id"


def upgrade() -> None:
    add("tasks", "retry_at:int? work:text? tags:text? cause:key?")
    add("runs", "cause:text?")
    create(
        "failure_groups",
        "tenant:key cause:key",
        "work:text? kind:text place:text count:int first_at:int last_at:int sample_task_id:text sample:text",
    )
    create("changes", "tenant:key task_id:key at:int run_id:key revision:int", "type:text execute_at:int")
    create("tags", "tag:key tenant:key task_id:key run_id:key")
    create("work", "tenant:key minute:int work:key measure:key", "amount:int")
    index("tasks", "cause", "cause tenant task_id run_id", where="cause IS NOT NULL")
    index("runs", "time", "execute_at", where="state IN ('pending', 'dispatched')")
    index("failure_groups", "age", "last_at")
    index("changes", "age", "at")
    index("tags", "task", "tenant task_id run_id")
    index("work", "age", "minute")
    _fill_in()


def _fill_in() -> None:
    """Only for the tasks that can still run or be retried. Each that has failed counts once in its group."""
    connection, groups = op.get_bind(), dict[tuple[str, str], dict[str, Any]]()
    for page in _open_or_failed():
        updates = []
        for row in page:
            target = json.decode(row.definition, type=dict[str, Raw]).get("target")
            update = {**row._mapping, "work": work_of(target) if target else None, "cause": None}
            if row.state == "failed":
                cause = analyse(row.last_error)
                update["cause"] = cause_id(update["work"], cause)
                first = {**update, "kind": cause.kind, "place": cause.place, "count": 0, "sample": cause.line}
                group = groups.setdefault(
                    (row.tenant, update["cause"]), first | {"first_at": row.at, "last_at": row.at}
                )
                group["count"] += 1
                group["first_at"], group["last_at"] = min(group["first_at"], row.at), max(group["last_at"], row.at)
            updates.append(update)
        connection.execute(text(f"UPDATE dueline_tasks SET work = :work, cause = :cause WHERE {_ITS_ROW}"), updates)
    values = ":tenant, :cause, :work, :kind, :place, :count, :first_at, :last_at, :task_id, :sample"
    if groups:
        connection.execute(text(f"INSERT INTO dueline_failure_groups VALUES ({values})"), list(groups.values()))


def _open_or_failed() -> Iterator[list[Row[Any]]]:
    query = text(
        "SELECT tenant, task_id, run_id, state, updated_at AS at, definition, last_error FROM dueline_tasks "
        "WHERE (tenant, task_id, run_id) > (:tenant, :task_id, :run_id) AND definition LIKE '%\"target\"%' "
        "AND (ended_at IS NULL OR state = 'failed') ORDER BY tenant, task_id, run_id LIMIT 1000"
    )
    after = {"tenant": "", "task_id": "", "run_id": ""}
    while page := list(op.get_bind().execute(query, after)):
        yield page
        after = {name: getattr(page[-1], name) for name in after}

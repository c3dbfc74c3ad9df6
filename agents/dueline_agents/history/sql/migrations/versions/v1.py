"""The first schema."""

from dueline_agents.history.sql.ddl import create, index

revision = "1"
down_revision = None


def upgrade() -> None:
    create("source", "namespace:key", "reading:text")
    create(
        "tasks",
        "tenant:key task_id:key run_id:key",
        "created_at:int revision:int state:key queue:key priority:int execute_at:int updated_at:int ended_at:int? "
        "attempt:int result:text? defined_revision:int handler:key? kind:key? definition:text? payload:text? "
        "error_revision:int last_error:text?",
    )
    create(
        "runs",
        "tenant:key task_id:key execute_at:int run_id:key",
        "revision:int state:text updated_at:int attempt:int error:text?",
    )
    create(
        "attempts",
        "tenant:key task_id:key started_at:int run_id:key revision:int",
        "of_schedule:bool attempt:int execute_at:int worker:text? state:text ended_at:int? "
        "result:text? error:text? logs:text?",
    )
    create(
        "rejections",
        "rejected_at:int partition:int offset:int",
        "tenant:key? task_id:key? code:text message:text command:text?",
    )
    create(
        "failures",
        "failed_at:int tenant:key task_id:key run_id:key revision:int",
        "queue:text state:text attempt:int cause:text",
    )
    create("activity", "tenant:key minute:int measure:key", "amount:int")
    create("progress", "partition:int", "offset:int written_at:int")
    index("tasks", "state", "state tenant task_id run_id")
    index("tasks", "queue", "queue tenant task_id run_id")
    index("tasks", "handler", "handler tenant task_id run_id", where="handler IS NOT NULL")
    index("tasks", "ended_at", "ended_at", where="ended_at IS NOT NULL")
    index("tasks", "kind", "kind tenant task_id run_id", where="kind IS NOT NULL")
    index("tasks", "time", "execute_at tenant ended_at kind", where="ended_at IS NULL AND kind IS NULL")
    index("failures", "tenant", "tenant failed_at task_id run_id revision")
    index("activity", "age", "minute")
    index("runs", "age", "updated_at")
    index("attempts", "age", "started_at")
    index("rejections", "tenant", "tenant rejected_at partition offset")
    index("rejections", "task", "task_id tenant rejected_at partition offset")

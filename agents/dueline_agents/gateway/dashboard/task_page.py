"""One task's page."""

import asyncio
from typing import Final, Literal

from dueline import Task
from dueline_agents.gateway.api import command_of
from dueline_agents.gateway.dashboard.pages import View, or_problem, page
from dueline_agents.gateway.http import (
    UNAVAILABLE,
    Cursor,
    PageQuery,
    Problem,
    Result,
    RouteRequest,
    position_of,
    queries,
)
from dueline_agents.history import AttemptRow, ChangeRow, History, Page, Position, RunRow
from dueline_topics import Code, State
from dueline_topics.messages import FINAL, WAITING, Label

Verb = Literal["create", "run", "reschedule", "cancel", "interrupt", "retry", "trigger", "pause", "resume"]

_ROWS: Final = 10


class TaskQuery(PageQuery):
    """The query string of a task's page.

    `cursor` is for attempts. A refresh gives `run_id`, so that its page never turns into another task's.
    """

    run_id: Label | None = None
    runs: Cursor | None = None
    done: Verb | Literal["queued", "repeated"] | None = None


async def task_page(request: RouteRequest[TaskQuery], refusal: Problem | None = None, typed: object = None) -> Result:
    """It does with either the scheduler or history. `typed` is the form that was refused."""
    get = command_of(
        request.caller, {}, manual_clock=False, type="get", tenant=request.query.tenant, task_id=request.path_param
    )
    name = (get.tenant, get.task_id)
    attempts_from, runs_from = (
        request.query.position(queries.ATTEMPTS_CURSOR),
        position_of(request.query.runs, queries.RUNS_CURSOR),
    )

    def read(history: History) -> tuple[Task | None, Page[AttemptRow | ChangeRow], Page[RunRow]]:
        return history.task(*name), _timeline(history, *name, attempts_from), history.runs(*name, runs_from, _ROWS)

    replies, past = await asyncio.gather(
        or_problem(request.backend.send([get])), or_problem(request.backend.history(read))
    )
    reply = None if isinstance(replies, Problem) else replies[0]
    live = None if reply is None else reply.task
    stored, attempts, runs = (None, past, None) if isinstance(past, Problem) else past
    if (task := live or stored) is None:
        if isinstance(past, Problem):
            raise past
        if reply is None:
            raise Problem(UNAVAILABLE, "no scheduler agent answered, and history does not know this task")
        raise Problem(Code.NOT_FOUND, f"the tenant {get.tenant} has no task {get.task_id!r}")
    if request.query.run_id not in (None, task.run_id):
        if live is None:  # History trails, and may not have heard of the page's task yet.
            raise Problem(UNAVAILABLE, "neither a scheduler agent nor history can show this task at the moment")
        raise Problem(Code.NOT_FOUND, "this task has ended, and another has its id; reload the page to see that one")
    if stored is not None and stored.run_id == task.run_id and task.state in FINAL:
        task.payload_json, task.args_json = stored.payload_json, stored.args_json
    verbs = _verbs_for(task) if live and request.caller.can("write") else ()
    source = "scheduler" if live else "history" if reply is not None else "history alone"
    view = View(
        "task", task=task, source=source, attempts=attempts, runs=runs, verbs=verbs, refusal=refusal, typed=typed
    )
    return Result(refusal.details.status if refusal else 200, view)


def _timeline(history: History, tenant: str, task_id: str, before: Position | None) -> Page[AttemptRow | ChangeRow]:
    """Its attempts and what was done to it, the newest first."""
    pages = (history.attempts(tenant, task_id, before, _ROWS), history.changes(tenant, task_id, before, _ROWS))
    entries: list[AttemptRow | ChangeRow] = [*pages[0].items, *pages[1].items]
    entries.sort(key=lambda each: each.position(), reverse=True)
    has_more = len(entries) > _ROWS or any(page.next_position for page in pages)
    return Page(entries[:_ROWS], entries[:_ROWS][-1].position() if has_more and entries else None)


def _verbs_for(task: Task) -> tuple[Verb, ...]:
    if task.overlap is not None:
        toggle: Verb = "resume" if task.state == State.PAUSED else "pause"
        stop: tuple[Verb, ...] = ("interrupt",) if any(run.state == State.RUNNING for run in task.open_runs) else ()
        return stop if task.state in FINAL else ("trigger", toggle, "reschedule", *stop, "cancel")
    if task.upstream_failed:
        return ("cancel",)
    if task.state in WAITING:
        return "run", "reschedule", "cancel"
    return ("interrupt",) if task.state == State.RUNNING else ("retry",) if task.state == State.FAILED else ()


ROUTES: Final = (page("/tasks/{task_id}", task_page, TaskQuery),)

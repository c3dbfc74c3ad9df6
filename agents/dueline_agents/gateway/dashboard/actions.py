"""What the forms for one task do."""

import asyncio
import contextlib
import uuid
from dataclasses import replace
from typing import Any, Final

from dueline_agents.gateway.api import Accepted, command_of
from dueline_agents.gateway.dashboard.forms import Change, NewTask, in_the_forms_words
from dueline_agents.gateway.dashboard.pages import View, action, page, see_other, task_link
from dueline_agents.gateway.dashboard.task_page import TaskQuery, Verb, task_page
from dueline_agents.gateway.http import BATCH_BYTES_MAX, Problem, Result, RouteRequest, TenantQuery, read_query
from dueline_topics.messages import DeclaredHandler, Label

# The form works without the declared handlers, so it does not wait long for an agent.
_HANDLERS_S: Final = 0.25


class _NewQuery(TenantQuery):
    """The query string of the form for a new task."""

    handler: Label | None = None


async def new_task_page(request: RouteRequest[_NewQuery]) -> Result:
    form = NewTask(once=uuid.uuid4().hex, tenant=request.caller.tenant(request.query.tenant))
    if request.query.handler:
        form.target, form.handler = "handler", request.query.handler
    return Result(200, View("new", form=form, refusal=None, handlers=await _declared(request)))


async def create_from_form(request: RouteRequest[TenantQuery]) -> Result:
    form = read_query(request.body, NewTask, "form")
    try:
        known = {"type": "schedule", "idempotency_key": form.once or None}
        fields = form.fields(asks_about_past=not _is_manual(request))
        return await _apply(request, command_of(request.caller, fields, _is_manual(request), **known), "create")
    except Problem as problem:
        if problem.details.status != 503:  # After a 503 the task may exist, and the same key finds it.
            form.once = uuid.uuid4().hex
        view = View("new", form=form, refusal=in_the_forms_words(problem).details, handlers=await _declared(request))
        return Result(problem.details.status, view)


async def change_from_form(request: RouteRequest[TaskQuery]) -> Result:
    request.caller.require("read")
    change = None
    try:
        change = read_query(request.body, Change, "form")
        kind, fields = change.command(asks_about_past=not _is_manual(request))
        known = {"type": kind, "tenant": request.query.tenant, "task_id": request.path_param, "run_id": change.run_id}
        return await _apply(request, command_of(request.caller, fields, _is_manual(request), **known), change.verb)
    except Problem as problem:
        return await task_page(request, in_the_forms_words(problem), change)


async def _declared(request: RouteRequest[Any]) -> list[DeclaredHandler]:
    if request.caller.can("read"):
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(request.backend.declared_handlers(), _HANDLERS_S) or []
    return []


async def _apply(request: RouteRequest[Any], command: Accepted, verb: Verb) -> Result:
    [reply] = await request.backend.send([command])
    if reply is not None and reply.error is not None:
        raise Problem.of(reply.error)
    done = "queued" if reply is None else "repeated" if reply.repeated else verb
    return see_other(task_link(command.tenant, command.task_id, done=done))


def _is_manual(request: RouteRequest[Any]) -> bool:
    return request.backend.settings.manual_clock


ROUTES: Final = (
    page("/new", new_task_page, _NewQuery, "write"),
    # A payload that is too large must still be read, so that the form can be shown again with all that was typed.
    replace(action("/new", create_from_form, TenantQuery), bytes_max=BATCH_BYTES_MAX),
    action("/tasks/{task_id}", change_from_form, TaskQuery),
)

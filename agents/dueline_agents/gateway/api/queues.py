"""The routes for queues. All tenants share those, so they need the scope `admin`."""

from typing import Any, Final

from dueline_agents.gateway.http import NoQuery, Problem, Result, Route, RouteRequest, views
from dueline_topics import Code, PauseQueue, ResumeQueue
from dueline_topics.validation import parse_name


async def list_queues(request: RouteRequest[NoQuery]) -> Result:
    """List the queues, each with its depth, its oldest due task and its rates."""
    return Result(200, views.Listing(list(map(views.queue, await request.backend.queues())), None))


async def pause_queue(request: RouteRequest[Any]) -> Result:
    """Let none of a queue's tasks start."""
    return await _set(request, PauseQueue)


async def resume_queue(request: RouteRequest[Any]) -> Result:
    """End a queue's pause."""
    return await _set(request, ResumeQueue)


async def _set(request: RouteRequest[Any], kind: type[PauseQueue | ResumeQueue]) -> Result:
    try:
        command = kind(parse_name(request.path_param))
    except ValueError as error:
        raise Problem(Code.INVALID, f"`queue`: {error}") from None
    [reply] = await request.backend.send([command])
    if reply is not None and reply.error is not None:
        raise Problem.of(reply.error)
    return Result(202 if reply is None else 200, views.QueueState(request.path_param, kind is PauseQueue))


_SET: Final = dict.fromkeys((200, 202), views.QueueState)
ROUTES: Final = (
    Route("GET", "/v1/queues", list_queues, "admin", {200: views.Listing[views.Queue]}),
    Route("POST", "/v1/queues/{queue}/pause", pause_queue, "admin", _SET),
    Route("POST", "/v1/queues/{queue}/resume", resume_queue, "admin", _SET),
)

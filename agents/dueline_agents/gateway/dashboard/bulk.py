"""Acting on all that a filter matches: first the question with the count, then the progress."""

from typing import Annotated, Final

from msgspec import Meta
from msgspec.structs import replace

from dueline_agents.gateway.api import BULK_STATES, BulkVerb, bulk_step
from dueline_agents.gateway.dashboard.pages import View, action, link, or_problem, page, see_other
from dueline_agents.gateway.http import BulkQuery, Problem, Result, RouteRequest, TenantQuery, queries
from dueline_topics.messages import Name

_Count = Annotated[int, Meta(ge=0, le=2**53)]


class _Query(BulkQuery, kw_only=True):
    """A filter, what to do with it, and how far that has come."""

    verb: BulkVerb
    total: _Count = 0
    matched: _Count = 0
    changed: _Count = 0


class _GroupQuery(TenantQuery, kw_only=True):
    """A group of failures, and the tenant that the list was cut to."""

    of: Name
    cause: queries.CauseId


async def bulk_page(request: RouteRequest[_Query]) -> Result:
    query = replace(_as_listed(request), dry_run=True)
    done = await bulk_step(request, query.verb, query)
    return Result(200, View("bulk", done=done, matched=query.matched + done.matched, is_counting=True, stopped_by=None))


async def bulk_action(request: RouteRequest[_Query]) -> Result:
    query = _as_listed(request)
    done = await or_problem(bulk_step(request, query.verb, query))
    if isinstance(done, Problem):
        if done.details.status < 429:
            raise done
        return Result(
            done.details.status, View("bulk", done=None, matched=query.matched, is_counting=False, stopped_by=done)
        )
    return Result(
        200, View("bulk", done=done, matched=query.matched + done.matched, is_counting=False, stopped_by=None)
    )


async def dismiss_group(request: RouteRequest[_GroupQuery]) -> Result:
    tenant = request.caller.tenant(request.query.of)
    await request.backend.history(lambda history: history.dismiss(tenant, request.query.cause))
    return see_other(link("/failures", tenant=request.query.tenant, done="dismiss"))


def _as_listed(request: RouteRequest[_Query]) -> _Query:
    """It acts on what the list showed: all tenants' tasks for an admin who chose none, and schedules that failed."""
    query = request.query
    states = tuple(each for each in query.state if each in BULK_STATES[query.verb]) or query.state
    return replace(query, state=states, all_tenants=request.caller.tenants(query.tenant) is None, by_runs=True)


ROUTES: Final = (
    page("/bulk", bulk_page, _Query, "write"),
    action("/bulk", bulk_action, _Query),
    action("/dismiss", dismiss_group, _GroupQuery),
)

"""Acting on all that a filter matches: first the question with the count, then the progress."""

from typing import Annotated, Final

from msgspec import Meta
from msgspec.structs import replace

from dueline_agents.gateway.api import BULK_STATES, BulkVerb, bulk_step
from dueline_agents.gateway.dashboard.pages import View, action, link, or_problem, page, see_other
from dueline_agents.gateway.http import BulkQuery, Problem, Result, RouteRequest, TenantQuery, queries, views
from dueline_topics.messages import Name

_GROUPS_MAX: Final = 1_000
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
    return await _shown(request, done, is_counting=True)


async def bulk_action(request: RouteRequest[_Query]) -> Result:
    done = await or_problem(bulk_step(request, request.query.verb, _as_listed(request)))
    if isinstance(done, Problem) and done.details.status < 429:
        raise done
    return await _shown(request, done, is_counting=False)


async def dismiss_group(request: RouteRequest[_GroupQuery]) -> Result:
    tenant = request.caller.tenant(request.query.of)
    await request.backend.history(lambda history: history.dismiss(tenant, request.query.cause))
    return see_other(link("/failures", tenant=request.query.tenant, done="dismiss"))


async def _shown(request: RouteRequest[_Query], outcome: views.Bulk | Problem, *, is_counting: bool) -> Result:
    query, tenant = request.query, request.caller.tenants(request.query.tenant)
    done, problem = (None, outcome) if isinstance(outcome, Problem) else (outcome, None)
    groups = []
    if done and query.cause:
        groups = await request.backend.history(lambda history: history.failure_groups(tenant, _GROUPS_MAX))
    view = View(
        "bulk",
        done=done,
        matched=query.matched + (done.matched if done else 0),
        is_counting=is_counting,
        stopped_by=problem,
        group=next((each for each in groups if each.cause == query.cause), None),
    )
    return Result(problem.details.status if problem else 200, view)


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

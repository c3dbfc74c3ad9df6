"""What the API and the dashboard share: who may ask, within which limits, and what requests and answers hold."""

from dueline_agents.gateway.http.access import Caller, identify, is_loopback
from dueline_agents.gateway.http.backend import Backend
from dueline_agents.gateway.http.concurrency import LARGE_CONCURRENCY
from dueline_agents.gateway.http.guard import RequestGuard
from dueline_agents.gateway.http.history_age import Age, read_age
from dueline_agents.gateway.http.keys import Keys
from dueline_agents.gateway.http.problems import UNAVAILABLE, Problem
from dueline_agents.gateway.http.queries import (
    BulkQuery,
    CancelQuery,
    ChangeQuery,
    Cursor,
    NoQuery,
    PageQuery,
    RejectedQuery,
    TasksQuery,
    TenantQuery,
    cursor_of,
    listing,
    position_of,
    read_query,
)
from dueline_agents.gateway.http.routes import BATCH_BYTES_MAX, Result, Route, RouteRequest
from dueline_agents.gateway.http.routing import Endpoint, application, response, static_endpoint
from dueline_agents.gateway.http.views import command_text

__all__ = [
    "BATCH_BYTES_MAX",
    "LARGE_CONCURRENCY",
    "UNAVAILABLE",
    "Age",
    "Backend",
    "BulkQuery",
    "Caller",
    "CancelQuery",
    "ChangeQuery",
    "Cursor",
    "Endpoint",
    "Keys",
    "NoQuery",
    "PageQuery",
    "Problem",
    "RejectedQuery",
    "RequestGuard",
    "Result",
    "Route",
    "RouteRequest",
    "TasksQuery",
    "TenantQuery",
    "application",
    "command_text",
    "connections",
    "cursor_of",
    "identify",
    "is_loopback",
    "listing",
    "position_of",
    "problems",
    "queries",
    "read_age",
    "read_query",
    "response",
    "static_endpoint",
    "views",
]

"""Puts the API and the dashboard together as one ASGI application."""

import logging
from collections.abc import Mapping
from typing import Final

from msgspec import json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from dueline._telemetry import metrics
from dueline.settings import Settings
from dueline_agents.gateway.api import bulk, handlers, lists, openapi, queues, reference, tasks
from dueline_agents.gateway.dashboard import Dashboard
from dueline_agents.gateway.http import (
    Endpoint,
    Problem,
    RequestGuard,
    Route,
    application,
    identify,
    problems,
    response,
    static_endpoint,
    views,
)
from dueline_topics import Code

ROUTES: Final = (*tasks.ROUTES, *lists.ROUTES, *bulk.ROUTES, *handlers.ROUTES, *queues.ROUTES)

log = logging.getLogger("dueline.gateway")


class Gateway:
    """The HTTP API and the dashboard. `app` is their ASGI application."""

    def __init__(self, settings: Settings) -> None:
        self._guard = RequestGuard(settings)
        self._dashboard = Dashboard(self._guard)
        api = [self._guard.endpoint(route, self._respond) for route in ROUTES]
        endpoints = [*api, *self._dashboard.endpoints(), *self._open_endpoints()]
        self.app = application(endpoints, self._on_error, self._guard.backend.close, settings.root_path)

    async def _respond(self, route: Route, request: Request, headers: Mapping[str, str]) -> Response:
        try:
            async with self._guard.admit(identify(self._guard.keys, headers), route, request, headers) as admitted:
                result = await route.handle(admitted)
        except Problem as problem:
            return response(problem.details.status, json.encode(problem.details), problems.MEDIA_TYPE, problem.headers)
        return response(result.status, json.encode(result.body), "application/json", result.headers)

    def _open_endpoints(self) -> list[Endpoint]:
        """They need no key, and tell nothing of any task."""
        document = openapi.document(
            ROUTES, self._guard.backend.settings.root_path, has_keys=self._guard.keys.are_required
        )
        healthy = json.encode(views.Health("ok"))

        async def ready(_: Request) -> Response:
            await self._guard.backend.partition_count()
            return response(200, healthy, "application/json")

        async def expose_metrics(_: Request) -> Response:
            return response(200, metrics.exposition(), metrics.MEDIA_TYPE)

        page = reference.page(document).encode()
        return [
            static_endpoint("/healthz", healthy, "application/json"),
            static_endpoint("/openapi.json", json.encode(document), "application/json"),
            static_endpoint("/docs", page, "text/html", {"Content-Security-Policy": reference.POLICY}),
            Endpoint("/readyz", ("GET", "HEAD"), ready),
            Endpoint("/metrics", ("GET",), expose_metrics),
        ]

    async def _on_error(self, request: Request, error: Exception) -> Response:
        problem = _problem_of(error)
        body, media_type, headers = json.encode(problem.details), problems.MEDIA_TYPE, problem.headers
        if "text/html" in request.headers.get("accept", "") and not request.scope["raw_path"].startswith(b"/v1/"):
            (body, headers), media_type = self._dashboard.error_page(problem, request), "text/html"
        return Response(body, status_code=problem.details.status, media_type=media_type, headers=headers)


def _problem_of(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, HTTPException) and error.status_code < 500:
        code = Code.NOT_FOUND if error.status_code == 404 else Code.INVALID
        return Problem(code, "there is no route for that path and method; see /docs", error.status_code, error.headers)
    log.error("A request failed", exc_info=error)
    return Problem(problems.INTERNAL, "the gateway failed; its log says why")

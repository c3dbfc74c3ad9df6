"""Puts the routes on Litestar."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, Final
from urllib.parse import unquote_to_bytes

from litestar import Litestar, Request, Response, get
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.response import Redirect
from litestar.response.base import ASGIResponse
from msgspec import json

from dueline import metrics
from dueline.settings import Settings
from dueline_agents.gateway import lists, openapi, problems, queues, reference, tasks, views
from dueline_agents.gateway.access import identify
from dueline_agents.gateway.backend import Backend
from dueline_agents.gateway.config import keys_of
from dueline_agents.gateway.exchange import Ask, Result, Route
from dueline_agents.gateway.problems import Problem
from dueline_agents.gateway.queries import read_query
from dueline_agents.gateway.rates import Rates
from dueline_topics import Code

ROUTES: Final = (*tasks.ROUTES, *lists.ROUTES, *queues.ROUTES)

_AnyRequest = Request[Any, Any, Any]
_ALWAYS: Final = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}

log = logging.getLogger("dueline.gateway")


class Gateway:
    def __init__(self, settings: Settings) -> None:
        """Raises `ConfigError`. It needs neither Kafka nor a database to start."""
        self._keys = keys_of(settings)
        self._rates = Rates(settings)
        self._backend = Backend(settings)
        self._request_time = metrics.GatewayMetrics().request_time
        self.app = Litestar(
            [*map(_options, {route.path for route in ROUTES}), *map(self._handler, ROUTES), *self._open_handlers()],
            exception_handlers={Exception: _on_error},
            on_shutdown=[self._backend.close],
            openapi_config=None,
            logging_config=None,
            request_max_body_size=None,
        )

    def _handler(self, route: Route) -> HTTPRouteHandler:
        async def handle(request: _AnyRequest) -> ASGIResponse:
            began_s = time.perf_counter()
            try:
                result = await self._answer(route, request)
                response = _response(result.status, json.encode(result.body), "application/json", result.headers)
            except Problem as problem:
                response = _refusal(problem)
            self._request_time.labels(route.handle.__name__, response.status_code).observe(
                time.perf_counter() - began_s
            )
            return response

        return HTTPRouteHandler(_typed(route.path), http_method=route.method, status_code=200)(handle)  # type: ignore[arg-type]

    async def _answer(self, route: Route, request: _AnyRequest) -> Result:
        """No body is read before its sender has been let in."""
        headers = {name.decode(): value.decode("latin-1") for name, value in request.scope["headers"]}
        caller = identify(self._keys, headers)
        charge = partial(self._rates.charge, caller.key)
        if route.is_metered:
            await charge(1)
        if route.scope is not None:
            caller.require(route.scope)
        query = read_query(request.scope["query_string"], route.query)
        name = _name_in(request.scope["raw_path"], route)
        body = await _read_body(request, int(headers.get("content-length", 0)), route.bytes_max)
        return await route.handle(Ask(self._backend, caller, name, query, headers, body, charge))

    def _open_handlers(self) -> list[HTTPRouteHandler]:
        """They need no key, and tell nothing of any task."""
        document = openapi.document(ROUTES, has_keys=bool(self._keys))
        healthy = json.encode(views.Health("ok"))

        def fixed(path: str, body: bytes, media_type: str) -> HTTPRouteHandler:
            async def handle() -> ASGIResponse:
                return _response(200, body, media_type, {"Content-Security-Policy": reference.POLICY})

            return HTTPRouteHandler(path, http_method=["GET", "HEAD"])(handle)

        @HTTPRouteHandler("/readyz", http_method=["GET", "HEAD"])
        async def ready() -> ASGIResponse:
            await self._backend.partition_count()
            return _response(200, healthy, "application/json")

        @get("/metrics")
        async def measured() -> ASGIResponse:
            return _response(200, metrics.exposition(), metrics.MEDIA_TYPE)

        @get("/")
        async def home() -> Redirect:
            return Redirect("docs")

        return [
            fixed("/healthz", healthy, "application/json"),
            fixed("/openapi.json", json.encode(document), "application/json"),
            fixed("/docs", reference.page(document).encode(), "text/html"),
            *(ready, measured, home),
        ]


def _options(path: str) -> HTTPRouteHandler:
    """Litestar's own would name only the path's first method."""
    allowed = ", ".join(sorted({"OPTIONS", *(route.method for route in ROUTES if route.path == path)}))

    async def handle() -> ASGIResponse:
        return ASGIResponse(status_code=204, headers={"Allow": allowed})

    return HTTPRouteHandler(_typed(path), http_method="OPTIONS")(handle)


def _typed(path: str) -> str:
    return path.replace("}", ":str}")


def _name_in(raw_path: bytes, route: Route) -> str:
    """From the path as it was sent, since the router tidies and decodes it in ways that could name another task."""
    segments = raw_path.removesuffix(b"/").split(b"/")
    if len(segments) != route.path.count("/") + 1:
        raise Problem(Code.INVALID, "the path has an empty part, or an id with a `/`")
    try:
        return unquote_to_bytes(segments[3]).decode() if "{" in route.path else ""
    except UnicodeDecodeError:
        raise Problem(Code.INVALID, "the path is not UTF-8") from None


async def _read_body(request: _AnyRequest, announced_bytes: int, bytes_max: int) -> bytes:
    body = bytearray()
    if announced_bytes <= bytes_max:
        async for chunk in request.stream():
            body += chunk
            if len(body) > bytes_max:
                break
        else:
            return bytes(body)
    raise Problem(Code.TOO_LARGE, f"the body has more than {bytes_max:,} bytes")


def _response(status: int, body: bytes, media_type: str, headers: Mapping[str, str] | None = None) -> ASGIResponse:
    return ASGIResponse(body=body, status_code=status, media_type=media_type, headers={**_ALWAYS, **(headers or {})})


def _refusal(problem: Problem) -> ASGIResponse:
    return _response(problem.details.status, json.encode(problem.details), problems.MEDIA_TYPE, problem.headers)


def _on_error(request: _AnyRequest, error: Exception) -> Response[bytes]:
    if isinstance(error, Problem):
        problem = error
    elif isinstance(error, HTTPException) and error.status_code < 500:
        code = Code.NOT_FOUND if error.status_code == 404 else Code.INVALID
        problem = Problem(
            code, "there is no route for that path and method; see /docs", error.status_code, error.headers
        )
    else:
        if request.is_connected:
            log.error("A request failed", exc_info=error)
        problem = Problem(problems.INTERNAL, "the gateway failed; its log says why")
    details = problem.details
    return Response(
        json.encode(details), status_code=details.status, media_type=problems.MEDIA_TYPE, headers=problem.headers
    )

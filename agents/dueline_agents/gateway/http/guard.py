"""What the API and the dashboard both do with a request, before a route sees it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final
from urllib.parse import unquote_to_bytes

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from dueline._telemetry.metrics import GatewayMetrics
from dueline.settings import Settings
from dueline_agents.gateway.http.access import Caller
from dueline_agents.gateway.http.backend import Backend
from dueline_agents.gateway.http.concurrency import ConcurrencyLimiter
from dueline_agents.gateway.http.keys import Keys
from dueline_agents.gateway.http.problems import Problem
from dueline_agents.gateway.http.queries import read_query
from dueline_agents.gateway.http.rates import RateLimiter
from dueline_agents.gateway.http.routes import Route, RouteRequest
from dueline_agents.gateway.http.routing import Endpoint
from dueline_topics import Code

RespondToRoute = Callable[[Route, Request, Mapping[str, str]], Awaitable[Response]]
"""It gets the request's headers too."""

# A client that has died in mid-body would otherwise keep its slot for ever.
_BODY_READ_TIMEOUT_S: Final = 60


class RequestGuard:
    """The checks before every route: rate, scope, query, concurrency and the size of the body."""

    def __init__(self, settings: Settings) -> None:
        """Raises `ConfigError`. It needs neither Kafka nor a database to start."""
        self.keys = Keys(settings)
        self._rates = RateLimiter(settings)
        self._concurrency = ConcurrencyLimiter()
        self.backend = Backend(settings)
        self._request_time = GatewayMetrics().request_time

    def endpoint(self, route: Route, respond: RespondToRoute) -> Endpoint:
        async def timed(request: Request) -> Response:
            began_s = time.perf_counter()
            headers = {name.decode(): value.decode("latin-1") for name, value in request.scope["headers"]}
            answer = await respond(route, request, headers)
            self._request_time.labels(route.handle.__name__, answer.status_code).observe(time.perf_counter() - began_s)
            return answer

        return Endpoint(route.path, (route.method,), timed)

    @contextlib.asynccontextmanager
    async def admit(
        self, caller: Caller, route: Route, request: Request, headers: Mapping[str, str]
    ) -> AsyncIterator[RouteRequest[Any]]:
        """No body is read before its sender has been let in, and has a slot."""
        charge = partial(self._rates.charge, caller.key)
        if route.is_metered:
            await charge(1)
        if route.scope is not None:
            caller.require(route.scope)
        query = read_query(request.scope["query_string"], route.query, is_typed=route.is_page)
        name = _path_param(request.scope["raw_path"], route)
        async with (
            self._concurrency.slot(caller.key, route.concurrency) if route.concurrency else contextlib.nullcontext()
        ):
            body = await _read_body(request, int(headers.get("content-length", 0)), route.bytes_max)
            yield RouteRequest(self.backend, caller, name, query, headers, body, charge)


def _path_param(raw_path: bytes, route: Route) -> str:
    """From the path as it was sent, since the router tidies and decodes it in ways that could name another task."""
    segments = raw_path.removesuffix(b"/").split(b"/")
    if len(segments) != route.path.removesuffix("/").count("/") + 1:
        raise Problem(Code.INVALID, "the path has an empty part, or an id with a `/`")
    before, has_name, _ = route.path.partition("{")
    try:
        return unquote_to_bytes(segments[before.count("/")]).decode() if has_name else ""
    except UnicodeDecodeError:
        raise Problem(Code.INVALID, "the path is not UTF-8") from None


async def _read_body(request: Request, announced_bytes: int, bytes_max: int) -> bytes:
    body, chunks = bytearray(), request.stream()
    while max(announced_bytes, len(body)) <= bytes_max:
        try:
            async with asyncio.timeout(_BODY_READ_TIMEOUT_S):
                body += await anext(chunks)
        except StopAsyncIteration:
            return bytes(body)
        except TimeoutError:
            raise Problem(Code.INVALID, f"no more of the body came for {_BODY_READ_TIMEOUT_S} s") from None
        except ClientDisconnect:
            raise Problem(Code.INVALID, "the body broke off") from None
    raise Problem(Code.TOO_LARGE, f"the body has more than {bytes_max:,} bytes")

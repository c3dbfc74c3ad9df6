"""Routes requests to endpoints with Starlette."""

import contextlib
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Final, NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

Respond = Callable[[Request], Awaitable[Response]]
OnError = Callable[[Request, Exception], Awaitable[Response]]

_ALWAYS: Final = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}
# RFC 9112 has a server refuse a Host that cannot be a URL's authority.
_NOT_IN_A_HOST: Final = re.compile(rb"[^\w.~%!$&'()*+,;=:@\[\]-]")


class Endpoint(NamedTuple):
    """A function, and the path and methods that it answers."""

    path: str
    methods: tuple[str, ...]
    respond: Respond


def application(
    endpoints: Iterable[Endpoint], on_error: OnError, close: Callable[[], Awaitable[None]], root_path: str = ""
) -> ASGIApp:
    """`on_error` gets whatever an endpoint raises, and an `HTTPException` for a request that none of them takes."""
    by_path = defaultdict[str, dict[str, Respond]](dict)
    for path, methods, respond in endpoints:
        by_path[path] |= dict.fromkeys(methods, respond)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await close()

    return Starlette(
        routes=[Route(path, _Resource(by_method, on_error)) for path, by_method in by_path.items()],
        middleware=[Middleware(_BeforeRouting, on_error, root_path)],
        exception_handlers={HTTPException: on_error},
        lifespan=lifespan,
    )


def response(status: int, body: bytes, media_type: str, headers: Mapping[str, str] | None = None) -> Response:
    return Response(body, status, {**_ALWAYS, **(headers or {})}, media_type)


def static_endpoint(path: str, body: bytes, media_type: str, headers: Mapping[str, str] | None = None) -> Endpoint:
    """It always gives the same response, and needs no key."""

    async def respond(_: Request) -> Response:
        return response(200, body, media_type, headers)

    return Endpoint(path, ("GET", "HEAD"), respond)


class _Resource:
    """The endpoints of one path, as an ASGI application. It answers OPTIONS, and names them all in `Allow`."""

    def __init__(self, by_method: Mapping[str, Respond], on_error: OnError) -> None:
        self._by_method = {**by_method, "OPTIONS": self._options}
        self._allow = {"Allow": ", ".join(sorted(self._by_method))}
        self._on_error = on_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if (respond := self._by_method.get(request.method)) is None:
            raise HTTPException(405, headers=self._allow)
        try:
            answer = await respond(request)
        except Exception as error:  # Starlette would raise it again, and uvicorn would then drop the connection.
            answer = await self._on_error(request, error)
        await answer(scope, receive, send)

    async def _options(self, _: Request) -> Response:
        return Response(status_code=204, headers=self._allow)


class _BeforeRouting:
    """Middleware that refuses a malformed Host, and lets a path match its route despite spare slashes.

    It takes the root path off, if the proxy has not.
    """

    def __init__(self, app: ASGIApp, on_error: OnError, root_path: str) -> None:
        self._app, self._on_error, self._root_path = app, on_error, root_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            if any(name == b"host" and _NOT_IN_A_HOST.search(value) for name, value in scope["headers"]):
                app = await self._on_error(Request(scope), HTTPException(400))
            if (root := self._root_path) and (scope["raw_path"] + b"/").startswith(f"{root}/".encode()):
                scope["path"], scope["raw_path"] = scope["path"][len(root) :], scope["raw_path"][len(root) :] or b"/"
            scope["path"] = "/" + "/".join(filter(None, scope["path"].split("/")))
        await app(scope, receive, send)

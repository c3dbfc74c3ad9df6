"""Serves the pages and their files."""

import contextlib
from collections.abc import Mapping
from hashlib import blake2b
from importlib.resources import files
from typing import Any, Final

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import Response

from dueline_agents.gateway.dashboard import actions, bulk, filters, lists, sign_in, task_page, work
from dueline_agents.gateway.dashboard.overview import OverviewPage
from dueline_agents.gateway.dashboard.pages import View, link, now_ms, task_link
from dueline_agents.gateway.dashboard.staleness import Staleness
from dueline_agents.gateway.http import (
    Caller,
    Endpoint,
    Problem,
    RequestGuard,
    Result,
    Route,
    response,
    static_endpoint,
)
from dueline_topics import State

_HEADERS: Final = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    # With `no-referrer`, browsers would hide a form's origin from its own site.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_FILES: Final = {"dashboard.css": "text/css", "dashboard.js": "text/javascript", "icon.svg": "image/svg+xml"}
_IMMUTABLE: Final = {"Cache-Control": "max-age=31536000, immutable"}


class Dashboard:
    """The dashboard's endpoints, with their templates and static files."""

    def __init__(self, guard: RequestGuard) -> None:
        self._guard = guard
        self._root = guard.backend.settings.root_path
        self._files = {name: files(__package__).joinpath("static", name).read_bytes() for name in _FILES}
        self._templates = Environment(
            loader=PackageLoader(__package__),
            autoescape=True,
            undefined=StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters |= filters.FILTERS
        self._templates.globals |= {
            "version": blake2b(b"".join(self._files.values()), digest_size=4).hexdigest(),
            "namespace_name": guard.backend.settings.namespace,
            "has_keys": guard.keys.are_required,
            "all_states": list(State),
            "link": lambda path, **query: self._root * bool(path) + link(path, **query),
            "task_link": lambda tenant, task_id, **query: self._root + task_link(tenant, task_id, **query),
        }

    def endpoints(self) -> list[Endpoint]:
        backend, staleness = self._guard.backend, Staleness(self._guard.backend)
        routes = (
            *OverviewPage(backend, staleness).routes(),
            *lists.routes(staleness),
            *work.routes(backend, staleness),
            *task_page.ROUTES,
            *actions.ROUTES,
            *bulk.ROUTES,
            *sign_in.routes(self._guard.keys),
        )
        return [
            *(self._guard.endpoint(route, self._respond) for route in routes),
            *(static_endpoint(f"/static/{name}", self._files[name], kind, _IMMUTABLE) for name, kind in _FILES.items()),
        ]

    def error_page(self, problem: Problem, request: Request) -> tuple[bytes, dict[str, str]]:
        caller = None
        with contextlib.suppress(Problem):
            caller = sign_in.signed_in(self._guard.keys, request.headers, request.cookies)
        return self._render(View("error", problem=problem.details), request, caller), _HEADERS | problem.headers

    async def _respond(self, route: Route, request: Request, headers: Mapping[str, str]) -> Response:
        caller = query = None
        try:
            caller = sign_in.visitor(self._guard.keys, route, headers, request.cookies)
            async with self._guard.admit(caller, route, request, headers) as admitted:
                query = admitted.query
                result = await route.handle(admitted)
        except Problem as problem:
            view = View("error", problem=problem.details)
            if problem.details.status == 401:
                has_page = route.method == "GET" or route.path in ("/new", "/tasks/{task_id}")
                view = sign_in.form(_address_of(request) if has_page else "/")
            result = Result(problem.details.status, view, problem.headers)
        caller, more = None if caller is sign_in.ANONYMOUS else caller, dict(result.headers or {})
        if "Location" in more:
            more["Location"] = self._root + more["Location"]
        body = self._render(result.body, request, caller, query) if isinstance(result.body, View) else b""
        return response(result.status, body, "text/html", _HEADERS | more)

    def _render(self, view: View, request: Request, caller: Caller | None, query: Any = None) -> bytes:
        """`tenant` is the one that the page's links and forms name. Only an admin's page may have none, for all.

        `given` is the query as it was typed, which is there also if it could not be read.
        """
        tenant = getattr(query, "tenant", None) if caller is None or caller.is_admin else caller.key.tenant
        shared = {"visitor": caller, "query": query, "tenant": tenant, "now": now_ms()}
        shared |= {"path": request.scope["path"], "given": request.query_params}
        return self._templates.get_template(f"{view.template}.html").render(shared | view.context).encode()


def _address_of(request: Request) -> str:
    return b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"]))).decode("latin-1")

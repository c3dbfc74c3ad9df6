"""A browser keeps its key in a cookie, which only the dashboard's routes accept."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Final
from urllib.parse import quote, unquote

from dueline_agents.gateway.config import Key
from dueline_agents.gateway.dashboard.pages import View, action, page, see_other
from dueline_agents.gateway.http import (
    Caller,
    Keys,
    NoQuery,
    Problem,
    Result,
    Route,
    RouteRequest,
    identify,
    read_query,
)
from dueline_topics import Code
from dueline_topics.limits import KIB

ANONYMOUS: Final = Caller(Key("", scopes=frozenset()))

_COOKIE: Final = "dueline_key"
_BEARER: Final = re.compile("bearer ", re.IGNORECASE)
_ON_THIS_SITE: Final = re.compile(r"/(?![/\\])[!-~]*")


class _SignIn(NoQuery):
    """The sign-in form. `then` is the page to go on to."""

    key: str = ""
    then: str = "/"


def visitor(keys: Keys, route: Route, headers: Mapping[str, str], cookies: Mapping[str, str]) -> Caller:
    if route.method != "GET" and _is_from_another_site(headers):
        raise Problem(Code.FORBIDDEN, "another site's page cannot act here")
    return ANONYMOUS if route.scope is None else signed_in(keys, headers, cookies)


def signed_in(keys: Keys, headers: Mapping[str, str], cookies: Mapping[str, str]) -> Caller:
    """A proxy may pass on a login of its own, which is no key."""
    headers = {name: value for name, value in headers.items() if name != "authorization" or _BEARER.match(value)}
    key = unquote(cookies.get(_COOKIE, ""))
    return identify(keys, {"authorization": f"Bearer {key}", **headers} if key else headers)


def form(then: str, *, was_wrong: bool = False) -> View:
    return View("sign_in", then=then, was_wrong=was_wrong)


def routes(keys: Keys) -> list[Route]:
    async def sign_in(request: RouteRequest[NoQuery]) -> Result:
        given = read_query(request.body, _SignIn, "form")
        then = given.then if _ON_THIS_SITE.fullmatch(given.then) else "/"
        if keys.find(key := given.key.strip()) is None:
            return Result(401, form(then, was_wrong=True))
        return see_other(then, _cookie(key, request))

    async def sign_out(request: RouteRequest[NoQuery]) -> Result:
        return see_other("/", f"{_cookie('', request)}; Max-Age=0")

    async def sign_in_page(_: RouteRequest[NoQuery]) -> Result:
        return Result(200, form("/")) if keys.are_required else see_other("/")

    forms = (action("/sign-in", sign_in, scope=None), action("/sign-out", sign_out, scope=None))
    shown = replace(page("/sign-in", sign_in_page, NoQuery), scope=None)
    return [replace(each, bytes_max=16 * KIB, concurrency=None) for each in (*forms, shown)]


def _cookie(key: str, request: RouteRequest[NoQuery]) -> str:
    """`Lax`, so that a link from an alert opens signed in. No GET changes anything."""
    secure = "; Secure" * request.headers.get("origin", "").startswith("https:")
    path = request.backend.settings.root_path or "/"
    return f"{_COOKIE}={quote(key, safe='')}; Path={path}; HttpOnly; SameSite=Lax{secure}"


def _is_from_another_site(headers: Mapping[str, str]) -> bool:
    """A browser sends one of these headers with every form, and no page can forge them."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")

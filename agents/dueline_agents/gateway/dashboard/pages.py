"""What pages are made of."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from msgspec import Struct

from dueline_agents.gateway.config import Scope
from dueline_agents.gateway.http import LARGE_CONCURRENCY, NoQuery, Problem, Result, Route, RouteRequest

T = TypeVar("T")
Handle = Callable[[RouteRequest[Any]], Awaitable[Result]]


class View:
    """A template's name, and the values to render it with."""

    def __init__(self, template: str, /, **context: Any) -> None:
        self.template, self.context = template, context


def page(path: str, handle: Handle, query: type[Struct], scope: Scope = "read") -> Route:
    return Route("GET", path, handle, scope, {}, query=query, is_page=True, concurrency=LARGE_CONCURRENCY)


def action(path: str, handle: Handle, query: type[Struct] = NoQuery, scope: Scope | None = "write") -> Route:
    return Route("POST", path, handle, scope, {}, query=query, concurrency=LARGE_CONCURRENCY)


def see_other(address: str, cookie: str | None = None) -> Result:
    return Result(303, None, {"Location": address, **({"Set-Cookie": cookie} if cookie else {})})


def link(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value}, doseq=True)
    return f"{path}?{given}" if given else path


def task_link(tenant: str, task_id: str, **query: object) -> str:
    """It names the tenant, so that it leads to the same task whoever follows it."""
    return link(f"/tasks/{quote(task_id, safe='')}", tenant=tenant, **query)


async def or_problem(part: Awaitable[T]) -> T | Problem:
    """For a part of a page whose failure leaves the rest useful."""
    try:
        return await part
    except Problem as problem:
        return problem


def now_ms() -> int:
    return time.time_ns() // 1_000_000

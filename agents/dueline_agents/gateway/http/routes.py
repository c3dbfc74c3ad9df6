"""Routes, the requests that they are given, and the results that they return."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Generic, TypeVar

from msgspec import Struct

from dueline_agents.gateway.config import Scope
from dueline_agents.gateway.http.access import Caller
from dueline_agents.gateway.http.backend import Backend
from dueline_agents.gateway.http.concurrency import SMALL_CONCURRENCY
from dueline_agents.gateway.http.queries import NoQuery
from dueline_topics.limits import MIB

Q = TypeVar("Q", bound=Struct)

BODY_BYTES_MAX: Final = MIB
BATCH_BYTES_MAX: Final = 8 * MIB


@dataclass(slots=True)
class RouteRequest(Generic[Q]):
    """A request that has passed the guard, as a route gets it."""

    backend: Backend
    caller: Caller
    path_param: str
    """The task's id or the queue's name in the path, if it has one."""
    query: Q
    headers: Mapping[str, str]
    body: bytes
    charge: Callable[[int], Awaitable[None]]
    """Counts against the key's rate. A route that `is_metered` has been charged 1 already."""


@dataclass(slots=True)
class Result:
    """A route's response, before its body is encoded or rendered."""

    status: int
    body: object
    headers: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Route:
    """One operation of the API or the dashboard.

    The server and the OpenAPI document are both made from these. `handle`'s docstring describes it.
    """

    method: str
    path: str
    handle: Callable[[RouteRequest[Any]], Awaitable[Result]]
    scope: Scope | None
    """None if each of its commands is checked instead."""
    responses: Mapping[int, Any]
    problems: tuple[int, ...] = ()
    """Beside those that any route may answer with."""
    query: type[Struct] = NoQuery
    body: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    bytes_max: int = BODY_BYTES_MAX
    is_metered: bool = True
    is_page: bool = False
    concurrency: int | None = SMALL_CONCURRENCY
    """How many of one key's requests are served together. None for a route that needs no key."""

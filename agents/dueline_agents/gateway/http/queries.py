"""What a URL's query may hold, and the cursors of lists."""

import re
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Collection
from functools import cache
from operator import itemgetter
from typing import Annotated, Any, Final, Literal, TypeVar
from urllib.parse import parse_qsl

from msgspec import Meta, Struct, ValidationError, convert, json, structs

from dueline_agents.gateway.http.problems import Problem
from dueline_agents.gateway.http.views import Listing
from dueline_agents.history import Page, Position, TaskFilter
from dueline_topics import Code, State
from dueline_topics.calendar import parse_time
from dueline_topics.durations import milliseconds, parse_duration
from dueline_topics.limits import NAME_CHARS_MAX, TAG_CHARS_MAX, TAGS_MAX, TIME_MAX_MS
from dueline_topics.messages import Label, Name, TaskId
from dueline_topics.validation import fault_in_values

Q = TypeVar("Q", bound=Struct)
T = TypeVar("T")
V = TypeVar("V")

_Text = Annotated[str, Meta(max_length=200, pattern="^[^\0]*$")]
_Time = Annotated[int, Meta(ge=0, le=TIME_MAX_MS)]
_Number = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
_Limit = Annotated[int, Meta(ge=1, le=1_000)]
_TAGS_RULE: Final = f"up to {TAGS_MAX} tags, each written as name:value or name=value"
_Tag = Annotated[
    str,
    Meta(
        pattern=rf"^[A-Za-z0-9_-]{{1,{NAME_CHARS_MAX}}}[:=][^\x00-\x1f]{{1,{TAG_CHARS_MAX}}}$(?!\n)",
        description="a tag, written as name:value or name=value",
    ),
]
_When = Annotated[str, Meta(max_length=80, description="an RFC 3339 time, or how long ago, such as 1d")]
_FILTERS: Final = ("state", "queue", "handler", "prefix", "kind", "tag", "since", "until", "cause")

CauseId = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$(?!\n)", description="the id of a group of failures")]
Cursor = Annotated[str, Meta(max_length=4_000)]
TASKS_CURSOR: Final = tuple[_Text, _Text, _Text]
RUNS_CURSOR: Final = tuple[_Time, _Text]
ATTEMPTS_CURSOR: Final = tuple[_Time, _Text, _Number]
FAILURES_CURSOR: Final = tuple[_Time, _Text, _Text, _Text, _Number]
REJECTED_CURSOR: Final = tuple[_Time, _Number, _Number]


class NoQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    """An empty query string, and the base of all others and of forms."""


class TenantQuery(NoQuery):
    """A query string that may name a tenant."""

    tenant: Name | None = None


class ChangeQuery(TenantQuery):
    """The query string of a change to a task."""

    run_id: Label | None = None


class CancelQuery(ChangeQuery):
    """The query string of a cancel."""

    interrupt: bool = False


class _CursorQuery(TenantQuery):
    """A query string that may go on from where an earlier one stopped."""

    cursor: Cursor | None = None

    def position(self, kind: Any) -> Position | None:
        return position_of(self.cursor, kind)


class PageQuery(_CursorQuery):
    """The query string of one page of a list."""

    limit: _Limit = 100


class _FilterQuery(_CursorQuery):
    """A query string that picks tasks."""

    state: Annotated[tuple[State, ...], Meta(description="any of these")] = ()
    queue: Name | None = None
    handler: Label | None = None
    prefix: Label | None = None
    kind: Literal["schedule"] | None = None
    tag: Annotated[tuple[_Tag, ...], Meta(max_length=TAGS_MAX, description=_TAGS_RULE)] = ()
    since: _When | None = None
    until: _When | None = None
    cause: CauseId | None = None
    by_runs: Annotated[bool, Meta(description="true or false: whether a schedule is in its last run's state")] = False

    def filters(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in _FILTERS}

    def wanted(self, tenant: str | None) -> list[TaskFilter]:
        return self.in_states(self.state, tenant)

    def in_states(self, states: Collection[State], tenant: str | None, now_ms: int | None = None) -> list[TaskFilter]:
        """A task that fits any one of them matches."""
        tags = tuple(re.sub("[:=]", ":", each, count=1) for each in self.tag)
        span = (time_of("since", self.since, now_ms), time_of("until", self.until, now_ms))
        if span[0] is not None and span[1] is not None and span[0] > span[1]:
            raise Problem(Code.INVALID, "`since` must come before `until`")
        common = TaskFilter(tenant, None, self.queue, self.handler, self.prefix, self.kind, tags, *span, self.cause)
        wanted = [structs.replace(common, state=each) for each in State if each in states] or [common]
        if self.kind or self.by_runs or self.cause:
            wanted += [structs.replace(common, run_state=each) for each in ("failed", "running") if each in states]
        if self.cause and not states:
            wanted.append(structs.replace(common, run_state="failed"))
        return wanted


class TasksQuery(_FilterQuery):
    """The query string of a list of tasks."""

    limit: _Limit = 100


class BulkQuery(_FilterQuery):
    """The query string of a change to all the tasks that match."""

    dry_run: Annotated[bool, Meta(description="true or false: whether only to count")] = False
    as_of: Annotated[str, Meta(max_length=80, description="the `as_of` of the first answer")] | None = None
    all_tenants: Annotated[bool, Meta(description="true or false; true needs the scope admin")] = False


class RejectedQuery(PageQuery):
    """The query string of the list of refused commands."""

    task_id: TaskId | None = None


def may_be_empty(kind: type[Struct], name: str) -> bool:
    """An empty parameter counts as left out, unless that would widen a change."""
    return not (issubclass(kind, BulkQuery) or (issubclass(kind, ChangeQuery) and name == "run_id"))


def read_query(text: bytes, kind: type[Q], what: str = "query", *, is_typed: bool = False) -> Q:
    """A form is spelled as a query is.

    A page's address `is_typed` or pasted, so spaces around a filter and parameters of other sites do not count.
    """
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict", max_num_fields=50)
    except ValueError:
        raise Problem(Code.INVALID, f"the {what} is not UTF-8, or has too many parameters") from None
    if is_typed:
        known = [(name, value) for name, value in pairs if name in kind.__struct_fields__]
        pairs = [
            (name, value.strip() if name in (*_FILTERS, "tenant") else value) for name, value in known if value.strip()
        ]
    if empty := [name for name, value in pairs if not value and not may_be_empty(kind, name)]:
        raise Problem(Code.INVALID, f"in the {what}: `{empty[0][:50]}` is empty; give it a value, or leave it out")
    given: dict[str, Any] = {}
    for name, value in filter(itemgetter(1), pairs):
        if name in _repeatable(kind):
            given.setdefault(name, []).append(value)
        elif name in given:
            raise Problem(Code.INVALID, f"the {what} has a parameter twice")
        else:
            given[name] = value
    try:
        query = convert(given, kind, strict=False)
    except ValidationError:
        raise Problem(Code.INVALID, f"in the {what}: {fault_in_values(given, kind, strict=False)}") from None
    if nulls := [name for name in given if getattr(query, name) is None]:
        raise Problem(Code.INVALID, f"in the {what}: `{nulls[0]}` cannot be null; leave it out")
    return query


@cache
def _repeatable(kind: type[Struct]) -> set[str]:
    """The parameters that may be repeated."""
    return {each.encode_name for each in structs.fields(kind) if each.default == ()}


def time_of(name: str, text: str | None, now_ms: int | None = None) -> int | None:
    """A duration is that long before now."""
    if text is None:
        return None
    try:
        if re.match(r"\d{4}-", text):
            return parse_time(text, manual_clock=True)
        return max(0, (now_ms or time.time_ns() // 1_000_000) - milliseconds(parse_duration(text)))
    except ValueError:
        advice = "a time with its offset, such as 2030-01-31T09:00:00Z, or how long ago, such as 2h or 1d"
        advice += ". In a URL, write + as %2B" * bool(re.search(r" \d\d:\d\d$", text))
        raise Problem(Code.INVALID, f"`{name}` must be {advice}") from None


def listing(page: Page[T], view: Callable[[T], V]) -> Listing[V]:
    return Listing(list(map(view, page.items)), None if page.next_position is None else cursor_of(page.next_position))


def cursor_of(position: Position) -> str:
    return urlsafe_b64encode(json.encode(position)).decode().rstrip("=")


def position_of(cursor: str | None, kind: Any) -> Position | None:
    if cursor is None:
        return None
    try:
        position: Position = json.decode(urlsafe_b64decode(cursor + "=="), type=kind)
    except ValueError:
        raise Problem(Code.INVALID, "`cursor` must be a `next_cursor` of this list") from None
    return position

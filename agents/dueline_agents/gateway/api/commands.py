"""From what a request gives to a command that its caller may send."""

from typing import Any, Final, TypeVar, get_args

from msgspec import DecodeError, Raw, json

from dueline_agents.gateway.http import Caller, Problem
from dueline_topics import Cancel, Code, Get, Pause, Reschedule, Resume, RetryTask, Schedule, Trigger
from dueline_topics.messages import NO_PAYLOAD
from dueline_topics.validation import TOO_DEEP, Invalid, new_task_id, parse, surrogate_hint

T = TypeVar("T")
Fields = dict[str, Raw]
Accepted = Schedule | Reschedule | Cancel | Get | Pause | Resume | Trigger | RetryTask
"""The commands that may come over HTTP."""

BATCH_MAX: Final = 1_000

_TYPES: Final = [kind.__struct_config__.tag for kind in get_args(Accepted)]


def read_json(body: bytes | Raw, kind: type[T], what: str) -> T:
    try:
        return json.decode(body, type=kind)
    except RecursionError:
        raise Problem.of(TOO_DEEP) from None
    except (DecodeError, UnicodeDecodeError) as error:
        raise Problem(Code.INVALID, f"{what}: {error}{surrogate_hint(bytes(body))}") from None


def command_of(caller: Caller, fields: Fields, manual_clock: bool, **known: str | bool | None) -> Accepted:
    """`known` holds what the route, its query and its headers say. The body may repeat that, and not contradict it."""
    merged: dict[str, Any] = dict(fields)
    for name, value in known.items():
        if value is not None:
            if _given(fields, name, type(value)) not in (None, value):
                raise Problem(Code.INVALID, f"`{name}` in the body differs from the request's URL or headers")
            merged[name] = value

    def text(name: str) -> Any:
        return _given(fields, name, str) if known.get(name) is None else known[name]

    if (kind := text("type")) not in _TYPES:
        raise Problem(Code.INVALID, f"`type` must be one of {', '.join(_TYPES)}")
    caller.require("read" if kind == "get" else "write")
    if text("reply_to") is not None:
        raise Problem(Code.INVALID, "`reply_to` cannot be given over HTTP")
    tenant = merged["tenant"] = caller.tenant(text("tenant"))
    if kind == "schedule" and text("task_id") is None:
        try:
            merged["task_id"] = new_task_id(tenant, text("idempotency_key"), text("on_conflict"))
        except ValueError as error:
            raise Problem(Code.INVALID, str(error)) from None
    command = parse(json.encode(merged), manual_clock)
    if isinstance(command, Invalid):
        raise Problem.of(command.refusal)
    assert isinstance(command, Accepted)
    return command


def _given(fields: Fields, name: str, kind: type[T]) -> T | None:
    raw = fields.get(name, NO_PAYLOAD)
    return None if raw == NO_PAYLOAD else read_json(raw, kind, f"`{name}` is wrong")

"""From any bytes to a valid message, or to the reason why they are none. Clients and agents share it."""

import re
from itertools import accumulate
from operator import attrgetter
from typing import Any, Final, Self, get_args

from msgspec import UNSET, DecodeError, Raw, Struct, ValidationError, convert, inspect, json

from dueline_topics.commands import (
    NO_PAYLOAD,
    RECURRING_FIELDS,
    TRIGGER_FIELDS,
    Command,
    Envelope,
    Finish,
    Reschedule,
    Schedule,
    TaskCommand,
)
from dueline_topics.cron import cron_of
from dueline_topics.limits import (
    ERROR_BYTES_MAX,
    LOGS_BYTES_MAX,
    MESSAGE_CHARS_MAX,
    PAYLOAD_BYTES_MAX,
    PAYLOAD_DEPTH_MAX,
    RECORD_BYTES_MAX,
    RESULT_BYTES_MAX,
)
from dueline_topics.names import DEFAULT_TENANT
from dueline_topics.private import Forwarded, Private
from dueline_topics.records import Code, Refusal
from dueline_topics.targets import MessageTarget
from dueline_topics.texts import Label, Name, TaskId, rule_of
from dueline_topics.times import parse_time

Message = Command | Private

TOO_DEEP: Final = Refusal(Code.TOO_LARGE, f"a payload or result is nested more than {PAYLOAD_DEPTH_MAX} levels deep")

_decode_message: Final = json.Decoder(Message).decode
_decode_fields: Final = json.Decoder(dict[str, Raw]).decode
_TYPES: Final = {kind.__struct_config__.tag: kind for kind in get_args(Message)}
_recurrence_of: Final = attrgetter("cron", "every_ms", *RECURRING_FIELDS)
_ONE_OFF: Final = _recurrence_of(Schedule("-"))
_PUBLIC_TYPES: Final = ", ".join(kind.__struct_config__.tag for kind in get_args(Command))
_FIELD_AT_FAULT: Final = re.compile(r" - at `\$\.(\w+)`$")
_SHALLOW_BYTES: Final = 2 * PAYLOAD_DEPTH_MAX  # Too short to be nested too deep.
_SURROGATE: Final = re.compile(rb"\\u[dD][89a-fA-F]")
_CUT: Final = b"\n[...]\n"
_ESCAPE: Final = re.compile(rb"\\.")
_NOT_BRACKETS: Final = bytes(set(range(256)) - set(b"[]{}"))


class Invalid(Struct):
    """A record that has no effect, with as much of its address as could be read."""

    refusal: Refusal
    always_rejected: bool = True
    """Whether it goes to `rejected` even when it is answered, as unreadable records and schedules do."""
    tenant: str | None = None
    task_id: str | None = None
    reply_to: str | None = None
    command_id: str | None = None

    @classmethod
    def of(cls, command: Envelope, refusal: Refusal) -> Self:
        """For a command that was read and then refused."""
        task_id = command.task_id if isinstance(command, TaskCommand) else None
        return cls(
            refusal, isinstance(command, Schedule), command.tenant, task_id, command.reply_to, command.command_id
        )


class _Refused(Exception):
    def __init__(self, message: str, code: str = Code.INVALID) -> None:
        self.refusal = Refusal(code, message[:MESSAGE_CHARS_MAX])


def parse(value: bytes | None, manual_clock: bool = False) -> Message | Invalid:
    """Never raises. In the result, times are integers, and a field that was `null` is absent."""
    if not value:
        return Invalid(Refusal(Code.INVALID, "the record has no value; a command is a JSON object"))
    if len(value) > RECORD_BYTES_MAX:
        cause = f"the record has {len(value):,} bytes; the limit is {RECORD_BYTES_MAX:,}"
        return Invalid(Refusal(Code.TOO_LARGE, cause))
    try:
        message = _decode(value)
        command = message.command if isinstance(message, Forwarded) else message
        if isinstance(command, Schedule):
            _settle_trigger(command, manual_clock)
            if _recurrence_of(command) != _ONE_OFF:
                _settle_recurrence(command, manual_clock)
            if len(command.payload) > _SHALLOW_BYTES:
                _check_json("payload", command.payload, PAYLOAD_BYTES_MAX)
            if command.target is not None or command.retry or command.timeout_ms or command.lease_ms:
                _check_target(command)
        elif isinstance(command, Finish):
            if len(command.result) > _SHALLOW_BYTES:
                _check_json("result", command.result, RESULT_BYTES_MAX)
            command.error = command.error and trimmed(command.error, ERROR_BYTES_MAX)
            command.logs = command.logs and trimmed(command.logs, LOGS_BYTES_MAX)
        elif isinstance(command, Reschedule):
            _settle_trigger(command, manual_clock)
    except _Refused as refused:
        return _addressed(refused.refusal, value)
    return message


def parse_name(text: str) -> str:
    """A tenant's or queue's name. The `ValueError` gives the rule."""
    try:
        return str(convert(text, Name))
    except ValidationError:
        raise ValueError(f"{text!r} is not {rule_of(Name)}") from None


def trimmed(text: str, bytes_max: int) -> str:
    """Valid UTF-8 of at most that size. It keeps both ends, since a traceback has its cause at the end."""
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) > bytes_max:
        half = (bytes_max - len(_CUT)) // 2
        encoded = encoded[:half] + _CUT + encoded[-half:]
    return encoded.decode(errors="ignore")


def _decode(value: bytes) -> Message:
    try:
        if not value.isascii():
            value.decode()  # msgspec does not look at the bytes of a Raw.
        try:
            message: Message = _decode_message(value)
        except ValidationError:
            message = _decode_field_by_field(value)
    except UnicodeDecodeError as error:
        raise _Refused(f"the record is not UTF-8: {error.reason} at byte {error.start}") from None
    except RecursionError:
        raise _Refused(TOO_DEEP.message, TOO_DEEP.code) from None
    except DecodeError as error:
        hint = "; it may have half of a surrogate pair" if _SURROGATE.search(value) else ""
        raise _Refused(f"the record is not a JSON object: {error}{hint}") from None
    return message


def _decode_field_by_field(value: bytes) -> Message:
    """The slow way, which drops nulls and has better words for what is wrong."""
    fields = _decode_fields(value)
    kind = _kind(_read(fields, "type", str))
    nulls = {name for name in kind.__struct_fields__ if fields.get(name) == NO_PAYLOAD}
    given = {name: raw for name, raw in fields.items() if name not in nulls}
    for name in given.keys() & {"target", "retry"}:
        given[name] = _nested(given[name])
    triggers = [name for name in TRIGGER_FIELDS if name in fields]
    if kind is Schedule and triggers and nulls.issuperset(triggers):
        raise _Refused(f"`{triggers[0]}` is null; give it a value, or leave it out to run the task now")
    try:
        message: Message = _decode_message(json.encode(given))
    except ValidationError as error:
        raise _Refused(_explain(kind, str(error))) from None
    return message


def _nested(value: Raw) -> Raw:
    try:
        fields = _decode_fields(value)
    except ValidationError:
        return value
    return Raw(json.encode({name: raw for name, raw in fields.items() if raw != NO_PAYLOAD}))


def _kind(name: str | None) -> type[Struct]:
    if name not in _TYPES:
        raise _Refused(f"`type` must be one of {_PUBLIC_TYPES}" + (f", not {name!r}" if name else ""))
    kind: type[Struct] = _TYPES[name]
    return kind


def _requirements(kind: type[Struct]) -> dict[str, str]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return {
        field.name: option.extra_json_schema["description"]
        for field in info.fields
        for option in getattr(field.type, "types", [field.type])
        if isinstance(option, inspect.Metadata) and option.extra_json_schema
    }


_REQUIREMENTS: Final = {kind: _requirements(kind) for kind in _TYPES.values()}


def _explain(kind: type[Struct], error: str) -> str:
    match = _FIELD_AT_FAULT.search(error)
    if match and match[1] in _REQUIREMENTS[kind]:
        return f"`{match[1]}` must be {_REQUIREMENTS[kind][match[1]]}"
    if error.endswith("`$.target.type`"):
        return "`target.type` must be 'handler', 'webhook', 'script' or 'message'"
    return error.replace("Object contains ", "", 1).replace("Object missing", "missing", 1)


def _settle_trigger(command: Schedule | Reschedule, manual_clock: bool) -> None:
    if command.execute_at is UNSET:
        if command.delay_ms is UNSET and isinstance(command, Reschedule):
            raise _Refused("a reschedule needs `execute_at` or `delay_ms`")
    elif command.delay_ms is not UNSET:
        raise _Refused("give `execute_at` or `delay_ms`, not both")
    else:
        command.execute_at = _time("execute_at", command.execute_at, manual_clock)


def _settle_recurrence(command: Schedule, manual_clock: bool) -> None:
    if command.cron is UNSET and command.every_ms is UNSET:
        name = next(name for name in RECURRING_FIELDS if getattr(command, name) is not None)
        raise _Refused(f"`{name}` needs `cron` or `every_ms`")
    if command.cron is not UNSET and command.every_ms is not UNSET:
        raise _Refused("give `cron` or `every_ms`, not both")
    if command.execute_at is not UNSET or command.delay_ms is not UNSET:
        name = "delay_ms" if command.execute_at is UNSET else "execute_at"
        raise _Refused(f"`{name}` is for a task that runs once; a schedule begins at `start_at`")
    start_at = command.start_at = (
        None if command.start_at is None else _time("start_at", command.start_at, manual_clock)
    )
    end_at = command.end_at = None if command.end_at is None else _time("end_at", command.end_at, manual_clock)
    if start_at is not None and end_at is not None and end_at < start_at:
        raise _Refused("`end_at` is before `start_at`")
    if command.cron is not UNSET:
        try:
            cron_of(command.cron, command.timezone)
        except ValueError as error:
            raise _Refused(str(error)) from None
    elif command.timezone is not None:
        raise _Refused("`timezone` needs `cron`: an interval follows real time")


def _check_target(command: Schedule) -> None:
    if command.target is None or isinstance(command.target, MessageTarget):
        for name in ("retry", "timeout_ms", "lease_ms"):
            if getattr(command, name):
                raise _Refused(f"`{name}` needs a `target` that a worker or runner runs; other tasks have no attempts")
    if command.target is not None:
        try:
            command.target.check()
        except ValueError as error:
            raise _Refused(str(error)) from None


def _time(name: str, value: int | float | str, manual_clock: bool) -> int:
    try:
        return parse_time(value, manual_clock)
    except ValueError as error:
        raise _Refused(f"`{name}`: {error}") from None


def _check_json(name: str, value: Raw, bytes_max: int) -> None:
    if len(value) > bytes_max:
        raise _Refused(f"{name} has {len(value):,} bytes; the limit is {bytes_max:,}", Code.TOO_LARGE)
    if _is_too_deep(bytes(value)):
        raise _Refused(TOO_DEEP.message, TOO_DEEP.code)


def _is_too_deep(text: bytes) -> bool:
    if text.count(b"[") + text.count(b"{") <= PAYLOAD_DEPTH_MAX:
        return False
    outside_strings = b"".join(_ESCAPE.sub(b"", text).split(b'"')[::2])
    steps = (1 if bracket in b"[{" else -1 for bracket in outside_strings.translate(None, _NOT_BRACKETS))
    return max(accumulate(steps), default=0) > PAYLOAD_DEPTH_MAX


def _addressed(refusal: Refusal, value: bytes) -> Invalid:
    try:
        fields = _decode_fields(value)
    except (DecodeError, UnicodeDecodeError, RecursionError):
        return Invalid(refusal)
    names_tenant = fields.get("tenant", NO_PAYLOAD) != NO_PAYLOAD
    return Invalid(
        refusal,
        tenant=_read(fields, "tenant", Name) if names_tenant else DEFAULT_TENANT,
        task_id=_read(fields, "task_id", TaskId),
        reply_to=_read(fields, "reply_to", Label),
        command_id=_read(fields, "command_id", Label),
    )


def _read(fields: dict[str, Raw], name: str, text_type: Any) -> str | None:
    """A text field, if it is there and valid."""
    try:
        text: str = json.decode(fields[name], type=text_type)
    except (KeyError, DecodeError, UnicodeDecodeError):
        return None
    return text

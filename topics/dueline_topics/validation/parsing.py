"""From any bytes to a valid message, or to the reason why they are none. Clients and agents share it."""

import re
from typing import Any, Final, Self, get_args

from msgspec import DecodeError, Raw, Struct, ValidationError, convert, json

from dueline_topics.limits import RECORD_BYTES_MAX
from dueline_topics.messages import (
    NO_PAYLOAD,
    SCHEDULE_OPTIONS,
    TRIGGER_FIELDS,
    Code,
    Command,
    Envelope,
    Finish,
    Forwarded,
    Get,
    Heartbeat,
    Label,
    Name,
    Private,
    Refusal,
    Results,
    Schedule,
    Start,
    TaskCommand,
    TaskId,
    rule_of,
    structs_in,
)
from dueline_topics.names import DEFAULT_TENANT
from dueline_topics.validation.faults import fault_in_json
from dueline_topics.validation.rules import TOO_DEEP, Refused, validate

Message = Command | Private

_decode_message: Final = json.Decoder(Message).decode
_decode_fields: Final = json.Decoder(dict[str, Raw]).decode
_TYPES: Final = {kind.__struct_config__.tag: kind for kind in get_args(Message)}
_PUBLIC_TYPES: Final = ", ".join(kind.__struct_config__.tag for kind in get_args(Command))
_OBJECT_FIELDS: Final = {name for name in SCHEDULE_OPTIONS if structs_in(Schedule.__annotations__[name])}
_SURROGATE: Final = re.compile(rb"\\u[dD][89a-fA-F]")


class Invalid(Struct):
    """A record that has no effect, with as much of its address as could be read."""

    refusal: Refusal
    always_rejected: bool = True
    """Whether it goes to `rejected` even when it is answered, since its sender may have stopped waiting by then."""
    tenant: str | None = None
    task_id: str | None = None
    reply_to: str | None = None
    command_id: str | None = None

    @classmethod
    def of(cls, command: Envelope, refusal: Refusal) -> Self:
        """For a command that was read and then refused. Refusals of `get`, and of a worker's commands, are routine."""
        task_id = command.task_id if isinstance(command, TaskCommand) else None
        is_routine = isinstance(command, Get | Results | Start | Heartbeat | Finish)
        return cls(refusal, not is_routine, command.tenant, task_id, command.reply_to, command.command_id)


def parse(value: bytes | None, manual_clock: bool = False) -> Message | Invalid:
    """Never raises. In the result, times are integers, and a field that was `null` is absent."""
    if not value:
        return Invalid(Refusal(Code.INVALID, "the record has no value; a command is a JSON object"))
    if len(value) > RECORD_BYTES_MAX:
        cause = f"the command has {len(value):,} bytes with its payload; the limit is {RECORD_BYTES_MAX:,}"
        return Invalid(Refusal(Code.TOO_LARGE, cause))
    try:
        message = _decode(value)
        validate(message.command if type(message) is Forwarded else message, manual_clock)
    except Refused as refused:
        return _addressed(refused.refusal, value)
    return message


def parse_name(text: str) -> str:
    """A tenant's or queue's name. The `ValueError` gives the rule."""
    try:
        return str(convert(text, Name))
    except ValidationError:
        raise ValueError(f"{text!r} is not {rule_of(Name)}") from None


def surrogate_hint(value: bytes) -> str:
    """msgspec's own words for that fault mislead."""
    return "; it may have half of a surrogate pair" if _SURROGATE.search(value) else ""


def _decode(value: bytes) -> Message:
    try:
        if not value.isascii():
            value.decode()  # msgspec does not look at the bytes of a Raw.
        try:
            message: Message = _decode_message(value)
        except ValidationError:
            message = _decode_field_by_field(value)
    except UnicodeDecodeError as error:
        raise Refused(f"the record is not UTF-8: {error.reason} at byte {error.start}") from None
    except RecursionError:
        raise Refused(TOO_DEEP.message, TOO_DEEP.code) from None
    except DecodeError as error:
        raise Refused(f"the record is not a JSON object: {error}{surrogate_hint(value)}") from None
    return message


def _decode_field_by_field(value: bytes) -> Message:
    """The slow way, which drops nulls and has better words for what is wrong."""
    fields = _decode_fields(value)
    kind = _kind(_read(fields, "type", str))
    nulls = {name for name in kind.__struct_fields__ if fields.get(name) == NO_PAYLOAD}
    given = {name: raw for name, raw in fields.items() if name not in nulls}
    for name in given.keys() & _OBJECT_FIELDS:
        given[name] = _nested(given[name])
    triggers = [name for name in TRIGGER_FIELDS if name in fields]
    if kind is Schedule and triggers and nulls.issuperset(triggers):
        raise Refused(f"`{triggers[0]}` is null; give it a value, or leave it out to run the task now")
    text = json.encode(given)
    try:
        message: Message = _decode_message(text)
    except ValidationError:
        raise Refused(fault_in_json(text, kind)) from None
    return message


def _nested(value: Raw) -> Raw:
    try:
        fields = _decode_fields(value)
    except ValidationError:
        return value
    return Raw(json.encode({name: raw for name, raw in fields.items() if raw != NO_PAYLOAD}))


def _kind(name: str | None) -> type[Struct]:
    if name not in _TYPES:
        raise Refused(f"`type` must be one of {_PUBLIC_TYPES}" + (f", not {name!r}" if name else ""))
    kind: type[Struct] = _TYPES[name]
    return kind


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

"""The bytes of the changelog's values.

A payload that is stored apart is its own JSON. Any other value is a MessagePack array that begins with its format.
"""

from typing import Final, TypeVar, final

from msgspec import Raw, Struct, ValidationError, msgpack

from dueline.core.state.format_1 import RowV1
from dueline.core.state.records import FORMAT, Checkpoint, Lease, Parked, RelayMark, SerialPage, StoredApp
from dueline.core.state.rows import Row
from dueline.core.state.side_rows import SideRow

R = TypeVar("R", Lease, Parked, Checkpoint, StoredApp, RelayMark, SerialPage)


class NewerFormat(Exception):
    """Stored data comes from a later version of dueline."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(f"{what} has format {found}, and this version reads up to {known}; upgrade dueline")


@final
class _StoredRow(Struct, array_like=True, gc=False, tag=FORMAT):
    """A row behind its format. The row's own first element is its kind."""

    row: Row


class _StoredSideRow(Struct, array_like=True, gc=False, tag=FORMAT):
    """Likewise for a side row."""

    row: SideRow


_encode: Final = msgpack.Encoder().encode
_decode_row: Final = msgpack.Decoder(_StoredRow | RowV1).decode
_decode_side_row: Final = msgpack.Decoder(_StoredSideRow).decode


def encode_row(row: Row) -> bytes:
    return _encode(_StoredRow(row))


def decode_row(value: bytes) -> Row:
    try:
        stored: _StoredRow | RowV1 = _decode_row(value)
    except ValidationError:
        _fields_after_format(value)
        raise
    return stored.row if type(stored) is _StoredRow else stored.upgraded()


def encode_side_row(row: SideRow) -> bytes:
    return _encode(_StoredSideRow(row))


def decode_side_row(value: bytes) -> SideRow:
    try:
        return _decode_side_row(value).row
    except ValidationError:
        _fields_after_format(value)
        raise


def encode(record: Lease | Parked | Checkpoint | StoredApp | RelayMark | SerialPage) -> bytes:
    return _encode(record)


def decode(kind: type[R], value: bytes) -> R:
    """These have only gained fields since format 1."""
    try:
        return msgpack.decode(value, type=kind)
    except ValidationError:
        return msgpack.decode(_encode([FORMAT, *_fields_after_format(value)]), type=kind)


def _fields_after_format(value: bytes) -> list[Raw]:
    """Raises `NewerFormat`."""
    fields = msgpack.decode(value, type=list[Raw])
    if fields and (found := msgpack.decode(fields[0], type=int)) > FORMAT:
        raise NewerFormat("the changelog", found, FORMAT)
    return fields[1:]

"""The header that tells a copy of a record from a new command with the same content."""

import re
import secrets
from collections.abc import Iterator
from itertools import count
from typing import Final

SERIAL: Final = "dueline-serial"

_FORMAT: Final = re.compile(rb"([0-9a-f-]{16,36}):([0-9]{1,18})")


def new_serials() -> Iterator[bytes]:
    """For one producer's records. Threads may share it."""
    return map(f"{secrets.token_hex(8)}:%d".encode().__mod__, count())


def parse_serial(value: bytes) -> tuple[bytes, int] | None:
    """The producer's name and the record's number, unless it is no serial."""
    match = _FORMAT.fullmatch(value)
    return match and (match[1], int(match[2]))

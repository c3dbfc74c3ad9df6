"""What a check must remember of a file. It is on disk, so that memory does not grow with the rows."""

import contextlib
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from typing import Final

from dueline import DuelineError

_FRAME: Final = struct.Struct("<QI")
_CACHE_KIB: Final = 16_384


class Spool(contextlib.ExitStack):
    """Its files have no names, so they are gone however the process ends."""

    def __init__(self) -> None:
        super().__init__()
        self._commands = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._ids = self.enter_context(contextlib.closing(sqlite3.connect(""))).cursor()
        self._ids.executescript(f"""
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -{_CACHE_KIB};
            CREATE TABLE ids (name TEXT PRIMARY KEY, line INTEGER, uses INTEGER) WITHOUT ROWID;
        """)

    def use_id(self, tenant: str, task_id: str, line: int) -> tuple[int, int]:
        """The line of the id's first use, and how many uses it has with this one."""
        name = f"{tenant}/{task_id}"
        try:
            if self._ids.execute("INSERT OR IGNORE INTO ids VALUES (?, ?, 1)", (name, line)).rowcount:
                return line, 1
            self._ids.execute("UPDATE ids SET uses = uses + 1 WHERE name = ?", (name,))
            first, uses = self._ids.execute("SELECT line, uses FROM ids WHERE name = ?", (name,)).fetchone()
        except sqlite3.OperationalError as error:
            raise DuelineError(f"cannot keep a temporary file ({error}); set TMPDIR to a folder with room") from None
        return first, uses

    def add(self, line: int, command: bytes) -> None:
        self._commands.write(_FRAME.pack(line, len(command)) + command)

    def commands(self) -> Iterator[tuple[int, bytes]]:
        """Each with its line. Add none after this call."""
        self._commands.seek(0)
        while frame := self._commands.read(_FRAME.size):
            line, size = _FRAME.unpack(frame)
            yield line, self._commands.read(size)

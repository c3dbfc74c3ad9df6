"""From bytes to numbered lines."""

import io
from typing import BinaryIO, Final

from dueline_agents.importing.entries import Lines, Unreadable
from dueline_topics import Code
from dueline_topics.limits import RECORD_BYTES_MAX

# Room for the largest payload with each of its quotes doubled.
ROW_CHARS_MAX: Final = RECORD_BYTES_MAX


def read_lines(file: BinaryIO, encoding: str | None) -> Lines:
    """Only CR and LF end a line: U+2028 and its like are data. Raises `Unreadable`."""
    text = io.TextIOWrapper(file, encoding or "utf-8-sig", newline="")
    number = 1
    try:
        while line := text.readline(ROW_CHARS_MAX + 1):
            if len(line) > ROW_CHARS_MAX:
                raise Unreadable(number, f"the line has over {ROW_CHARS_MAX:,} characters, the limit", Code.TOO_LARGE)
            yield number, line
            number += 1
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            number += error.object.count(b"\n", 0, error.start)  # Text is decoded a block at a time.
        raise Unreadable(
            number,
            f"this is not {encoding or 'UTF-8'} text; save it as UTF-8 (a workbook as CSV UTF-8), "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16",
        ) from None
    finally:
        if not file.closed:
            text.detach()  # Or it would close a file that is the caller's.

"""Picks the reader for a file."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Final

from dueline_agents.importing.crontabs import looks_like_crontab, read_crontab
from dueline_agents.importing.entries import Entry, Lines, Options, Remark, Unreadable
from dueline_agents.importing.headers import HEAD_LINES_MAX, SEPARATOR_LINE
from dueline_agents.importing.json_lines import read_json_lines
from dueline_agents.importing.lines import read_lines
from dueline_agents.importing.tables import read_table

_READERS: Final[dict[str, Callable[[Lines, Options], Iterator[Entry | Remark]]]] = {
    "csv": read_table,
    "tsv": read_table,
    "jsonl": read_json_lines,
    "crontab": partial(read_crontab, has_users=False),
    "system-crontab": partial(read_crontab, has_users=True),
}
FORMATS: Final = tuple(_READERS)
_SUFFIXES: Final = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".cron": "crontab"}


def read_entries(file: BinaryIO, path: Path, options: Options) -> Iterator[Entry | Remark]:
    """In the order of their lines. A fault that ends the reading is the last."""
    lines = read_lines(file, options.encoding)
    try:
        head = list(islice(((number, line) for number, line in lines if line.strip()), 1))
        if not head:
            raise Unreadable(1, "the file is empty")
        head += islice(lines, HEAD_LINES_MAX)
        name = options.format or _by_name(path.absolute()) or _by_content([line for _, line in head])
        yield from _READERS[name](chain(head, lines), options)
    except Unreadable as fault:
        yield fault.remark


def _by_name(path: Path) -> str | None:
    if path.parent.name == "cron.d" or path.parts[-2:] == ("etc", "crontab"):
        return "system-crontab"
    return "crontab" if path.name == "crontab" else _SUFFIXES.get(path.suffix.lower())


def _by_content(head: list[str]) -> str:
    first = next((text for line in head if (text := line.strip()) and not text.startswith("#")), None)
    if first is None or (looks_like_crontab(first) and not SEPARATOR_LINE.fullmatch(first)):
        return "crontab"
    return "jsonl" if first.startswith(("{", "[")) else "csv"

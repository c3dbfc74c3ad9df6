"""The names that a column, or a key in JSON Lines, may have."""

import difflib
import re
import unicodedata
from enum import IntEnum, auto
from functools import lru_cache
from typing import Final, NamedTuple

from dueline_agents.importing.entries import quoted
from dueline_topics import Retry, Schedule


class Kind(IntEnum):
    """How a column's text is read."""

    TEXT = auto()
    CHOICE = auto()
    METHOD = auto()
    NUMBER = auto()
    MILLISECONDS = auto()
    DURATION = auto()
    JSON = auto()
    WORDS = auto()


class Column(NamedTuple):
    name: str
    kind: Kind
    field: str
    part: str | None = None
    """Its key within the field, if that is an object."""
    target_type: str | None = None
    """The type of target that it implies."""


_KINDS: Final = {
    **dict.fromkeys(("type", "on_conflict", "overlap", "misfire"), Kind.CHOICE),
    **dict.fromkeys(("priority", "max_runs", "max_attempts", "factor", "jitter_ratio"), Kind.NUMBER),
    **dict.fromkeys(("payload", "target", "retry", "headers"), Kind.JSON),
    "method": Kind.METHOD,
    "args": Kind.WORDS,
}
_PATHS: Final = (
    "type",
    *(name for name in Schedule.__struct_fields__ if name not in ("reply_to", "command_id")),
    *(f"retry.{name}" for name in Retry.__struct_fields__),
    *(f"target.{name}" for name in ("type", "name", "method", "headers", "args", "key")),
)
_OF_A_TIME: Final = re.compile("date|time|due|when")
_PAYLOAD_PART: Final = re.compile(r"\s*payload\.(\S.*?)\s*", re.IGNORECASE)


def _at(path: str) -> Column:
    field, _, part = path.partition(".")
    kind = _KINDS.get(part or field, Kind.MILLISECONDS if path.endswith("_ms") else Kind.TEXT)
    return Column(path, kind, field, part or None)


def folded(name: str) -> str:
    """So that `Task ID`, `taskId` and `task_id` are one, as are `Delay (ms)` and `delay_ms`."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


_COLUMNS: Final = {
    folded(column.name): column
    for column in (
        *map(_at, _PATHS),
        # As the flags of `dueline schedule` are named.
        *(_at(path)._replace(name=path[:-3], kind=Kind.DURATION) for path in _PATHS if re.fullmatch(r"\w+_ms", path)),
        *(_at(f"target.{name}")._replace(name=name) for name in ("method", "headers", "args")),
        _at("retry.max_attempts")._replace(name="max_attempts"),
        _at("task_id")._replace(name="id"),
        Column("handler", Kind.TEXT, "target", "name", "handler"),
        Column("script", Kind.TEXT, "target", "name", "script"),
        *(Column(name, Kind.TEXT, "target", "url", "webhook") for name in ("webhook", "target.url")),
        *(Column(name, Kind.TEXT, "target", "topic", "message") for name in ("topic", "target.topic")),
    )
}


def find_column(name: str) -> Column | None:
    if match := _PAYLOAD_PART.fullmatch(name[:200]):
        return Column(f"payload.{match[1]}", Kind.TEXT, "payload", match[1])
    return _COLUMNS.get(folded(name[:200]))


@lru_cache(256)
def column_named(name: str, ignored: tuple[str, ...]) -> Column | None:
    """None if it is to be ignored. The `ValueError` offers the nearest name."""
    if folded(name) in map(folded, ignored):
        return None
    if column := find_column(name):
        return column
    close = difflib.get_close_matches(folded(name[:200]), _COLUMNS, n=1)
    if _OF_A_TIME.search(folded(name[:200])) and not difflib.get_close_matches(folded(name[:200]), close, cutoff=0.8):
        close = [folded("execute_at")]
    hint = f"did you mean `{_COLUMNS[close[0]].name}`? If not, " if close else ""
    raise ValueError(
        f"{quoted(name.strip())} is not a field; {hint}rename it, put `payload.` before it, "
        f"or give --ignore-column {quoted(name.strip())}"
    )

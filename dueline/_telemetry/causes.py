"""Finds the cause in an attempt's error, which may be a traceback, a receiver's page or a script's output."""

import re
from pathlib import PureWindowsPath
from typing import Final, NamedTuple

_CHARS_MAX: Final = 300
_FRAME: Final = re.compile(r'^  File "(.{1,500})", line \d+, in (.{1,200})$', re.MULTILINE)
_UNINDENTED: Final = re.compile(r"^\S.*", re.MULTILINE)
_FIRST_OF_GROUP: Final = re.compile(r"^ *\+-\+-+ 1 -+$", re.MULTILINE)
_IN_GROUP: Final = re.compile(r" *\| ?(.*)")
_NOT_THE_APPS: Final = re.compile(r"[/\\]((site|dist)-packages|lib[/\\]python[\d.]+)[/\\]|^<")
_PAGE: Final = re.compile(r":\s*<[!?a-zA-Z].*")
# What differs between two failures of one kind. A status does not.
_PARTICULAR: Final = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")|(?<!answered )(?<!status )(?<![\w.-])[\w.-]*\d[\w.-]*""")


class Cause(NamedTuple):
    """Errors with the same `kind` and `place` are probably one fault."""

    line: str
    """The error's type and message."""
    kind: str
    place: str = ""
    """The innermost function of the app's own. It has no line number, which any edit could change."""


def cause_of(error: str | None) -> str:
    return analyse(error).line


def analyse(error: str | None) -> Cause:
    text = _first_member((error or "").strip("\n"))
    frames = list(_FRAME.finditer(text))
    if frames and (raised := _UNINDENTED.search(text, frames[-1].end())):
        last = frames[0].start() if (at := text.rfind("Traceback (most", 0, frames[-1].start())) < 0 else at
        own = [each for each in frames if each.start() >= last and not _NOT_THE_APPS.search(each[1])]
        path, function = (own or frames)[-1].groups()
        line = raised[0].strip()[:_CHARS_MAX]
        return Cause(line, line.partition(":")[0], f"{function} in {PureWindowsPath(path).name}")
    first, _, rest = text.strip().partition("\n")
    first = first.strip()[:_CHARS_MAX]
    ending = " " + rest.rpartition("\n")[2].strip() if first.endswith(":") else ""
    return Cause((_PAGE.sub("", first) + ending).strip()[:_CHARS_MAX], _PARTICULAR.sub("…", first.partition(":")[0]))


def _first_member(text: str) -> str:
    """If the traceback ends in an exception group, that of its first exception that is no group itself."""
    if not text.rstrip().endswith("-" * 10) or not (start := _FIRST_OF_GROUP.search(text)):
        return text
    lines: list[str] = []
    for line in text[start.end() + 1 :].split("\n"):
        if _FIRST_OF_GROUP.fullmatch(line):
            lines.clear()
        elif inner := _IN_GROUP.fullmatch(line):
            lines.append(inner[1])
        else:
            break
    return "\n".join(lines) or text

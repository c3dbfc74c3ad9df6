"""How the commands print. A terminal gets what is easy to read, and a pipe what is easy to parse."""

import contextlib
import os
import select
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final

import click
from msgspec import Raw, json

from dueline.durations import format_distance
from dueline.terminal import printable
from dueline_topics.limits import TIME_MIN_MS
from dueline_topics.times import format_time

# A table in a pipe is never wrapped.
_PIPE_WIDTH: Final = 100_000


def on_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def print_json(value: object) -> None:
    """One line of UTF-8 in any locale, even if a payload spans several. Its digits stay as they are."""
    click.echo(one_line(Raw(json.encode(value))).encode())


def one_line(value: Raw) -> str:
    return json.format(bytes(value), indent=-1).decode()


def print_line(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, numbers line up on the right, and a long cell is folded rather than cut."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    is_for_people = on_terminal()
    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        cells = []
        for column, cell in zip(table.columns, row, strict=True):
            if is_for_people and isinstance(cell, int):
                column.justify, cell = "right", f"{cell:,}"
            cells.append(Text(printable(str(cell))))
        table.add_row(*cells)
    Console(width=None if is_for_people else _PIPE_WIDTH, force_terminal=is_for_people).print(table)


def shown_time(time_ms: int, *, is_stamp: bool = False) -> str:
    """RFC 3339 in UTC; but on a terminal, local time and how far off it is. A stamp has milliseconds instead."""
    if not on_terminal() or time_ms < TIME_MIN_MS:  # A manual clock's times are on no calendar.
        return format_time(time_ms)
    local = time.localtime(time_ms // 1000)
    if is_stamp:
        return time.strftime(f"%Y-%m-%d %H:%M:%S.{time_ms % 1000:03} %Z", local)
    return f"{time.strftime('%Y-%m-%d %H:%M:%S %Z', local)} ({from_now(time_ms)})"


def from_now(time_ms: int) -> str:
    return format_distance(time_ms - time.time_ns() // 1_000_000)


@contextlib.contextmanager
def progress_bar(*, is_wanted: bool = True) -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives a function of some words, the work done and the whole. It draws only if standard error is a terminal."""
    if not (is_wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda words, done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    console = Console(stderr=True, soft_wrap=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=on_terminal()) as progress:
        bar = progress.add_task("", total=None)
        yield lambda words, done, total: progress.update(bar, description=words, completed=done, total=total)


def stop_when_unread(stop: threading.Event) -> None:
    """Sets the event once standard output is a pipe that nobody reads. A write would tell too, but none may come."""

    def watch(descriptor: int) -> None:
        poll = select.poll()
        poll.register(descriptor, select.POLLERR | select.POLLHUP)
        if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll()):
            stop.set()

    with contextlib.suppress(OSError):
        if sys.stdout is not None and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
            threading.Thread(target=watch, args=[sys.stdout.fileno()], daemon=True).start()

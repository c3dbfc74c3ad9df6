"""How the commands print."""

from collections.abc import Iterable, Sequence

import click
from msgspec import Raw, json

from dueline.terminal import printable


def print_json(value: object) -> None:
    """One line, even if a payload spans several. Its digits stay as they are."""
    click.echo(one_line(Raw(json.encode(value))))


def one_line(value: Raw) -> str:
    return json.format(bytes(value), indent=-1).decode()


def print_line(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    console.print(table) if console.is_terminal else Console(width=1_000).print(table)

"""A short notation for migrations. A column is `NAME:KIND`, with `?` if it may be null."""

from typing import Any, Final

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, PrimaryKeyConstraint, Text, text

_KINDS: Final[dict[str, Any]] = {
    "key": Text().with_variant(Text(collation="C"), "postgresql"),
    "text": Text,
    "int": BigInteger,
    "bool": Boolean,
}


def create(table: str, key: str, others: str = "") -> None:
    names = (each.split(":")[0] for each in key.split())
    op.create_table(f"dueline_{table}", *_columns(f"{key} {others}"), PrimaryKeyConstraint(*names))


def add(table: str, columns: str) -> None:
    for column in _columns(columns):
        op.add_column(f"dueline_{table}", column)


def index(table: str, name: str, columns: str, where: str | None = None) -> None:
    partial: dict[str, Any] = {"sqlite_where": text(where), "postgresql_where": text(where)} if where else {}
    op.create_index(f"dueline_{table}_by_{name}", f"dueline_{table}", columns.split(), **partial)


def _columns(columns: str) -> list[Column[Any]]:
    return [
        Column(name, _KINDS[kind.rstrip("?")], nullable=kind.endswith("?"), autoincrement=False)
        for name, kind in (each.split(":") for each in columns.split())
    ]

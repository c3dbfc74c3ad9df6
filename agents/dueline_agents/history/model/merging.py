"""How a row takes in another with the same key. The outcome does not depend on their order, or on repeats.

`merge` applies these rules within a batch, and `history.sql` turns them into upserts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import ge, gt, lt
from typing import Any, Final, TypeVar

K = TypeVar("K")
R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class ColumnGroup:
    """Columns that are replaced together, when the new row's `guard` column wins against the old row's."""

    guard: str
    wins: Callable[[Any, Any], Any]
    """It gets the new value and the old. It may use only comparisons, since it also gets SQL columns."""
    columns: tuple[str, ...] | None = None
    """They include the guard. None means the whole row, and such a group must be its rule's only one."""


MergeRule = tuple[ColumnGroup, ...]

TASK: Final[MergeRule] = (
    ColumnGroup("created_at", lt, ("created_at",)),
    ColumnGroup(
        "revision",
        gt,
        (
            "revision",
            "state",
            "queue",
            "priority",
            "execute_at",
            "updated_at",
            "ended_at",
            "attempt",
            "result",
            "retry_at",
        ),
    ),
    ColumnGroup(
        "defined_revision", gt, ("defined_revision", "handler", "kind", "definition", "payload", "work", "tags")
    ),
    ColumnGroup("error_revision", gt, ("error_revision", "last_error", "cause")),
)
RUN: Final[MergeRule] = (ColumnGroup("revision", gt),)
ATTEMPT: Final[MergeRule] = (ColumnGroup("ended_at", lambda new, _old: new != None),)  # noqa: E711
GROUP: Final[MergeRule] = (
    ColumnGroup("first_at", lt, ("first_at",)),
    ColumnGroup("last_at", ge, ("last_at", "sample_task_id", "sample")),
)
"""Their counts are added besides."""
KEEP_FIRST: Final[MergeRule] = ()


def merge(rows: dict[K, R], key: K, new: R, rule: MergeRule) -> None:
    """Adds a row to `rows`, or merges it into the one that has its key."""
    old = rows.setdefault(key, new)
    if old is new:
        return
    for group in rule:
        if group.wins(getattr(new, group.guard), getattr(old, group.guard)):
            if group.columns is None:
                rows[key] = new
            else:
                for name in group.columns:
                    setattr(old, name, getattr(new, name))

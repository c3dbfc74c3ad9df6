"""The ON CONFLICT clauses of history's inserts."""

from functools import partial
from typing import Any

from sqlalchemy import case

from dueline_agents.history.model import MergeRule
from dueline_agents.history.sql.databases import Insert, OnConflict


def merging_by(rule: MergeRule, adding: str | None = None) -> OnConflict:
    """`adding` is a column whose two values are added."""
    return partial(_merge, rule, adding)


def _merge(rule: MergeRule, adding: str | None, insert: Insert) -> Insert:
    if not (rule or adding):
        return insert.on_conflict_do_nothing()
    old, new, key = insert.table.c, insert.excluded, insert.table.primary_key
    values: dict[str, Any] = {adding: old[adding] + new[adding]} if adding else {}
    for group in rule:
        wins = group.wins(new[group.guard], old[group.guard])
        if group.columns is None:
            whole_row = {each.name: new[each.name] for each in old if not each.primary_key}
            return insert.on_conflict_do_update(index_elements=key, set_=whole_row, where=wins)
        values |= {name: case((wins, new[name]), else_=old[name]) for name in group.columns}
    return insert.on_conflict_do_update(index_elements=key, set_=values)

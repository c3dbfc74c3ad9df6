"""The commands that read history, through a gateway."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import click
from msgspec import Raw, Struct, json

from dueline import DuelineError
from dueline._telemetry.causes import cause_of
from dueline.settings import Settings
from dueline_agents.cli.gateway_calls import call, filter_options, items_of, url_option
from dueline_agents.cli.options import NAME, all_of, json_option, with_settings
from dueline_agents.cli.output import on_terminal, print_json, print_table, shown_time
from dueline_topics.calendar import parse_time
from dueline_topics.durations import format_bound
from dueline_topics.messages import decode_exactly
from dueline_topics.names import DEFAULT_TENANT

# Left blank on a terminal, where a column of nothing else would take room from ids and times.
_USUAL = (("tenant", DEFAULT_TENANT), ("attempt", 0))

_asking = all_of(
    url_option, click.option("--tenant", type=NAME, help="For a key with the scope admin."), json_option, with_settings
)
_reading = all_of(
    click.option("--limit", type=click.IntRange(1), help="Stop after this many.  [default: all]"), _asking
)


@click.command("list")
@filter_options
@_reading
def list_tasks(settings: Settings, as_json: bool, limit: int | None, **query: object) -> None:
    """List tasks from history, by id."""
    columns = ("task_id", "tenant", "state", "queue", "execute_at", "attempt", "last_error")
    _show(items_of(settings, "/v1/tasks", query, limit), columns, as_json)
    _warn_if_stale(settings)


@click.command()
@click.argument("task_id", metavar="ID")
@_reading
def executions(settings: Settings, task_id: str, as_json: bool, limit: int | None, **query: str | None) -> None:
    """List a task's attempts from history, the newest first. With --json, they have their results and logs."""
    if not task_id:
        raise click.UsageError("the ID is empty")
    columns = ("started_at", "run_id", "attempt", "state", "worker", "error")
    path = f"/v1/tasks/{quote(task_id, safe='', errors='replace')}/executions"
    _show(items_of(settings, path, query, limit), columns, as_json)
    _warn_if_stale(settings)


@click.command()
@_asking
def handlers(settings: Settings, as_json: bool, tenant: str | None) -> None:
    """List handlers, webhook hosts and scripts, with their workers and their figures of the last hour."""
    items = call(settings, "GET", "/v1/handlers", {"tenant": tenant}, _Handlers).items
    if as_json or not items:
        _show(iter(items), (), as_json)
    else:
        header = ("Name", "Kind", "Workers", "Started", "Failed", "Took p50", "Took p99", "Late p99", "Due")
        print_table(header, [_handlers_row(json.decode(each)) for each in items])
    _warn_if_stale(settings)


class _Handlers(Struct):
    """A gateway's list of handlers."""

    items: list[Raw]


class _HistoryAge(Struct):
    """A gateway's word on whether its lists are up to date."""

    warning: str | None


def _warn_if_stale(settings: Settings) -> None:
    try:
        warning = call(settings, "GET", "/v1/history", {}, _HistoryAge).warning
    except DuelineError as error:
        warning = f"this may be out of date, since history's age is unknown: {error}"
    if warning:
        click.echo(f"Warning: {warning}", err=True)


def _handlers_row(each: dict[str, Any]) -> list[object]:
    times_ms = (each[name] for name in ("duration_p50_ms", "duration_p99_ms", "lateness_p99_ms"))
    failed = f"{each['failed']:,} ({each['failure_share'] or 0:.0%})" if each["failed"] else "0"
    bounds = ["" if ms is None else format_bound(ms) for ms in times_ms]
    workers = "?" if each["workers"] is None else each["workers"]
    return [each["name"], each["kind"], workers, each["started"], failed, *bounds, each["due"]]


def _show(items: Iterator[Raw], columns: tuple[str, ...], as_json: bool) -> None:
    if as_json:
        for item in items:
            print_json(item)
        return
    rows = [_row(fields, columns) for fields in map(decode_exactly, items)]
    print_table(columns, rows) if rows else click.echo("There are none.", err=True)


def _row(fields: dict[str, Any], columns: tuple[str, ...]) -> list[str | int]:
    """A schedule that was found by its last run is shown with that run's state."""
    if outcome := fields.get("last_outcome"):
        fields = fields | {"state": f"last run {outcome}"}
    return [_cell(name, fields.get(name)) for name in columns]


def _cell(name: str, value: object) -> str | int:
    if on_terminal() and (name, value) in _USUAL:
        return ""
    if isinstance(value, int):
        return value
    text = str(value or "")
    if text and name.endswith("_at") and on_terminal():
        return shown_time(parse_time(text, manual_clock=True))
    return cause_of(text) if name.endswith("error") else text


COMMANDS = (list_tasks, executions, handlers)

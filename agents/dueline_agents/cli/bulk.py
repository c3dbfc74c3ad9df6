"""`cancel --all` and `retry --all`, which go through a gateway."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, Final

import click
from msgspec import Struct

from dueline._telemetry.terminal import counted
from dueline.settings import Settings
from dueline_agents.cli.gateway_calls import FILTERS, call, filter_options, url_option
from dueline_agents.cli.options import all_of
from dueline_agents.cli.output import print_json, progress_bar

_DONE: Final = {"cancel": "Canceled", "retry": "Retried"}

bulk_options: Final = all_of(
    click.option("--all", "is_bulk", is_flag=True, help="In place of ids, all the tasks that the next flags match."),
    filter_options,
    click.option("--all-tenants", is_flag=True, help="With --all and a key with the scope admin."),
    click.option("--yes", is_flag=True, help="With --all: do not ask."),
    url_option,
)


class _Step(Struct):
    """A gateway's answer for one part of the tasks."""

    tenant: str | None
    matched: int
    changed: int
    as_of: str
    next_cursor: str | None
    warning: str | None


def act_if_bulk(verb: str, flags: dict[str, Any]) -> bool:
    """Takes its own flags out. False if the command is for the ids that it names."""
    own = {
        name: value for name in (*FILTERS, "all_tenants", "yes") if (value := flags.pop(name)) not in (None, (), False)
    }
    if not flags.pop("is_bulk"):
        if own:
            raise click.UsageError(f"--{next(iter(own)).replace('_', '-')} needs --all")
        if not flags["task_ids"]:
            raise click.UsageError("give an ID, or --all")
        return False
    if flags["task_ids"] or flags["from_json"] or flags.get("interrupt"):
        raise click.UsageError("--all takes no ID, and neither --from-json nor --interrupt")
    is_agreed = own.pop("yes", False)
    _act(flags["settings"], verb, own | {"tenant": flags["tenant"]}, is_agreed=is_agreed, as_json=flags["as_json"])
    return True


def _act(settings: Settings, verb: str, query: dict[str, Any], *, is_agreed: bool, as_json: bool) -> None:
    counts = list(_steps(settings, verb, query | {"dry_run": "true"}))
    total, as_of = sum(each.matched for each in counts), counts[0].as_of
    whose = f"of the tenant {counts[0].tenant}" if counts[0].tenant else "of any tenant"
    if warning := counts[0].warning:
        click.echo(f"Warning: {warning}", err=True)
    if total and not is_agreed:
        if not (sys.stdin and sys.stdin.isatty()):
            raise click.ClickException(
                f"{counted(total, 'task')} {whose} would be {_DONE[verb].lower()}; give --yes to do it"
            )
        click.confirm(f"{verb.capitalize()} {counted(total, 'task')} {whose}?", abort=True, err=True)
    matched = changed = 0
    with progress_bar() as show:
        for step in _steps(settings, verb, query | {"as_of": as_of}) if total else ():
            matched, changed = matched + step.matched, changed + step.changed
            show(f"{_DONE[verb]} {changed:,} of {total:,}", matched, total)
    if as_json:
        print_json({"matched": matched, "changed": changed})
    else:
        passed = f", and passed over {matched - changed:,} that had changed meanwhile" * (matched > changed)
        click.echo(f"{_DONE[verb]} {counted(changed, 'task')}{passed}" if total else f"No task {whose} matches")
    if warning:
        raise click.ClickException("tasks may have been missed; run this again once history has caught up")


def _steps(settings: Settings, verb: str, query: Mapping[str, Any]) -> Iterator[_Step]:
    while True:
        yield (step := call(settings, "POST", f"/v1/bulk/{verb}", query, _Step))
        if step.next_cursor is None:
            return
        query = {**query, "as_of": step.as_of, "cursor": step.next_cursor}

"""The commands that act on tasks."""

import sys
from typing import Any

import click

from dueline import Client, Retry
from dueline.client import Link, given
from dueline.errors import DeliveryError
from dueline.settings import Settings
from dueline_agents.cli.bulk import act_if_bulk, bulk_options
from dueline_agents.cli.ids import named_tasks
from dueline_agents.cli.options import DURATION, NAME, TAG, Parsed, all_of, json_option, with_settings
from dueline_agents.cli.output import print_json, print_line
from dueline_agents.cli.replies import show_reply
from dueline_agents.cli.targets import pop_target, target_options
from dueline_agents.cli.task_flags import flags_of
from dueline_topics.messages import OptionGroup, parse_limit

_options = all_of(
    click.option("--tenant", type=NAME, help="Whose task it is.  [default: default]"),
    click.option("--timeout", type=DURATION, help="How long to wait for an answer.  [default: 10s]"),
    json_option,
    with_settings,
)
_from_json = click.option(
    "--from-json", is_flag=True, help="With -, read what `list --json` prints, with each task's tenant."
)
_common = all_of(click.argument("task_ids", metavar="ID...", nargs=-1, required=True), _options)
_of_stored_tasks = all_of(_from_json, _common)
_of_some_or_all = all_of(click.argument("task_ids", metavar="[ID]...", nargs=-1), _from_json, bulk_options, _options)


@click.command()
@flags_of(OptionGroup.TIMING)
@flags_of(OptionGroup.RECURRENCE)
@flags_of(OptionGroup.TASK)
@click.option(
    "--limit",
    "limits",
    type=Parsed("limit", parse_limit),
    multiple=True,
    metavar="KEY=N[/PERIOD]",
    help="Among tasks with this key, at most N at once, or N starts in the period. May be repeated.",
)
@click.option("--tag", type=TAG, multiple=True, metavar="NAME=VALUE", help="To find it by. May be repeated.")
@target_options
@click.option("--max-attempts", type=int, help="For a handler, webhook or script.  [default: 20]")
@flags_of(OptionGroup.ATTEMPTS)
@_common
def schedule(max_attempts: int | None, tag: tuple[str, ...], **flags: Any) -> None:
    """Schedule tasks. With none of --at, --in, --cron and --every, they are due now.

    An ID of - reads ids from standard input, one a line.
    """
    policy = None if max_attempts is None else Retry(max_attempts=max_attempts)
    target = pop_target(flags)
    if len(tags := dict(each.split(":", 1) for each in tag)) < len(tag):
        raise click.UsageError("give each tag's name once")
    _run(type="schedule", target=target, retry=policy, tags=tags or None, **flags)


@click.command()
@flags_of(OptionGroup.TIMING)
@_of_stored_tasks
def reschedule(**flags: Any) -> None:
    """Move tasks that are not running, or schedules' next runs, to another time.

    An ID of - reads ids from standard input, one a line.
    """
    if flags["delay_ms"] is None and flags["execute_at"] is None:
        raise click.UsageError("give the new time with --at or --in")
    _run(type="reschedule", **flags)


@click.command()
@click.option("--interrupt", is_flag=True, help="Ask a running task to stop.")
@click.option("--run-id", help="Only this open run of a schedule, which goes on.")
@_of_some_or_all
def cancel(**flags: Any) -> None:
    """Cancel tasks that are not running, or schedules.

    An ID of - reads ids from standard input, one a line.
    """
    if flags["run_id"] is not None and (flags["is_bulk"] or flags["from_json"]):
        raise click.UsageError("--run-id goes with neither --all nor --from-json")
    if not act_if_bulk("cancel", flags):
        _run(type="cancel", **flags)


@click.command()
@_of_some_or_all
def retry(**flags: Any) -> None:
    """Run failed tasks again, with fresh attempts.

    An ID of - reads ids from standard input, one a line.
    """
    if not act_if_bulk("retry", flags):
        _run(type="retry", **flags)


def _with_no_fields(name: str, summary: str) -> click.Command:
    @click.command(name, help=f"{summary}\n\nAn ID of - reads ids from standard input, one a line.")
    @_of_stored_tasks
    def command(**flags: Any) -> None:
        _run(type=name, **flags)

    return command


get = _with_no_fields("get", "Show tasks that are pending or ended lately.")
pause = _with_no_fields("pause", "Let schedules' times pass with no run.")
resume = _with_no_fields("resume", "End schedules' pauses. Each goes on with its next time from now.")
trigger = _with_no_fields("trigger", "Give schedules one extra run, now.")


@click.command()
@click.argument("action", type=click.Choice(["pause", "resume"]))
@click.argument("name", metavar="QUEUE", type=NAME)
@json_option
@with_settings
def queue(settings: Settings, action: str, name: str, as_json: bool) -> None:
    """Pause or resume a queue. While it is paused none of its tasks start, and running ones go on."""
    with Client.on(Link(settings)) as client:
        reply = client.pause_queue(name) if action == "pause" else client.resume_queue(name)
    if not reply:
        raise click.ClickException(str(reply.message))
    print_json(reply) if as_json else print_line(f"{name}: {action}d")


def _run(settings: Settings, task_ids: tuple[str, ...], as_json: bool, from_json: bool = False, **fields: Any) -> None:
    fields = {name: value for name, value in given(**fields).items() if value != ()}
    if "execute_at" in fields and "delay_ms" in fields:
        raise click.UsageError("give --at or --in, not both")
    tasks = named_tasks(task_ids, fields.pop("tenant", None), from_json)
    # A `get` changes nothing, so it needs no guard against a later task with the same id.
    named = ("task_id", "tenant") if fields["type"] == "get" else ("task_id", "tenant", "run_id")
    with Client.on(Link(settings)) as client:
        try:
            replies = client.submit(fields | given(**{name: getattr(task, name) for name in named}) for task in tasks)
        except KeyboardInterrupt:
            raise click.ClickException("interrupted; a command that Kafka already has will still take effect") from None
        except DeliveryError as error:
            for task, reply in zip(tasks, error.replies, strict=False):
                if reply is not None:
                    show_reply(task.task_id, reply, as_json)
            raise
    for task, reply in zip(tasks, replies, strict=True):
        if reply and fields["type"] == "trigger" and not as_json:
            print_line(f"{task.task_id}: triggered, as the run {reply.run_id}")
        elif reply and "after" in fields and not (as_json or reply.repeated):
            print_line(f"{task.task_id}: pending, until the tasks before it have ended")
        elif reply and "run_id" in fields and not as_json:
            print_line(f"{task.task_id}, run {reply.run_id}: {reply.state}")
        else:
            show_reply(task.task_id, reply, as_json)
    if not all(replies):
        sys.exit(1)


COMMANDS = (schedule, reschedule, cancel, get, retry, pause, resume, trigger, queue)

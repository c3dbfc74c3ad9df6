"""The commands that create and read a namespace's topics."""

import contextlib
from collections.abc import Iterator
from itertools import islice

import click
from msgspec import DecodeError, json

from dueline import ConfigError
from dueline._processes.signals import stop_on_signals
from dueline._telemetry.causes import cause_of
from dueline._telemetry.logs import log_to_stderr
from dueline.settings import Settings
from dueline_agents.admin import NO_AGENT, follow, live_agents, provisioning
from dueline_agents.cli.options import NAME, PARTITIONS, json_option, with_settings
from dueline_agents.cli.output import one_line, print_json, print_line, shown_time, stop_when_unread
from dueline_topics import Event, Execution, Rejection
from dueline_topics.messages import NO_PAYLOAD
from dueline_topics.names import DEFAULT_QUEUE, DEFAULT_TENANT


@click.command()
@click.option("--partitions", type=PARTITIONS, help="How many agents can share the work.  [default: 4]")
@click.option("--queue", "queues", type=NAME, multiple=True, help="Also this queue's topics. May be repeated.")
@click.option("--print", "only_print", is_flag=True, help="Print topics and ACLs for someone else to create.")
@click.option("--check", "only_check", is_flag=True, help="Check the topics, and change nothing.")
@click.option("--replication-factor", type=click.IntRange(1), help="For --print, which asks no broker.  [default: 3]")
@json_option
@with_settings
def init(
    settings: Settings,
    partitions: int | None,
    queues: tuple[str, ...],
    only_print: bool,
    only_check: bool,
    replication_factor: int | None,
    as_json: bool,
) -> None:
    """Create the topics. It is safe to run again."""
    if only_print and only_check:
        raise click.UsageError("give --print or --check, not both")
    if replication_factor and not only_print:
        raise click.UsageError("--replication-factor goes with --print; otherwise it follows the cluster")
    if only_print:
        wanted = (settings, partitions or provisioning.DEFAULT_PARTITIONS, replication_factor or 3, queues)
        if as_json:
            for need in provisioning.needs(*wanted):
                print_json(need)
        else:
            click.echo("\n".join(provisioning.script(*wanted)))
        return
    steps = []
    if only_check:
        provisioning.check(settings, partitions, queues)
    else:
        steps = provisioning.provision(settings, partitions, queues)
    if as_json:
        print_json({"namespace": settings.namespace, "ready": True, "steps": steps})
    else:
        click.echo("\n".join([*steps, f"The topics of {settings.namespace} are ready."]))


@click.command()
@click.argument("stream", type=click.Choice(["executions", "events", "rejected"]), default="executions")
@click.option("--queue", type=NAME, default=DEFAULT_QUEUE, show_default=True, help="Whose executions to show.")
@click.option("--from-beginning", is_flag=True, help="Start with the oldest record, not with the next.")
@click.option("--count", "-n", type=click.IntRange(1), help="Exit after this many.")
@json_option
@with_settings
def tail(settings: Settings, stream: str, queue: str, from_beginning: bool, count: int | None, as_json: bool) -> None:
    """Print executions, events or rejected commands as they come.

    It joins no group, so it takes nothing away from your consumers.
    """
    log_to_stderr(settings)
    names = settings.names
    topic = {"executions": names.executions(queue), "events": names.events, "rejected": names.rejected}[stream]
    with stop_on_signals() as stop, follow(settings, topic, from_beginning, stop) as values:
        stop_when_unread(stop)
        with contextlib.suppress(ConfigError):  # Reading a topic needs no right to see the agents.
            if not live_agents(settings):
                click.echo(f"Warning: {NO_AGENT}", err=True)
        for record in islice(_decoded(stream, values), count):
            print_json(record) if as_json else print_line(_describe(record))


def _decoded(stream: str, values: Iterator[bytes]) -> Iterator[Execution | Event | Rejection]:
    for value in values:
        try:
            if stream == "events":
                yield from json.decode(value, type=list[Event])
            else:
                yield json.decode(value, type=Execution if stream == "executions" else Rejection)
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            print_line(f"Warning: skipped a record that dueline did not write: {error}", err=True)


def _describe(record: Execution | Event | Rejection) -> str:
    if isinstance(record, Rejection):
        where = f"partition {record.partition}, offset {record.offset}"
        return f"{where}  {record.error.code}: {record.error.message}  {(record.command or '')[:200]}"
    name = record.task_id if record.tenant == DEFAULT_TENANT else f"{record.tenant}/{record.task_id}"
    if isinstance(record, Event):
        cause = cause_of(record.error)
        return f"{shown_time(record.at, is_stamp=True)}  {name}  {record.type}: {record.state}  {cause}".rstrip()
    payload = "" if record.payload_json == NO_PAYLOAD else f"  {one_line(record.payload_json)}"
    return f"{shown_time(record.dispatched_at, is_stamp=True)}  {name}  priority {record.priority}{payload}"


COMMANDS = (init, tail)

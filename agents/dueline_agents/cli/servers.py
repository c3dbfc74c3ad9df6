"""The commands that run servers. They import what they need late, because it is optional or slow to load."""

import contextlib
import logging
import signal
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import click

from dueline import App
from dueline._processes.signals import stop_signals
from dueline._telemetry.logs import log_to_stderr
from dueline.settings import Settings
from dueline_agents.cli.options import NAME, PARTITIONS, all_of, monitoring_options, settings_among, with_settings
from dueline_agents.cli.worker_flags import SLOTS, WorkerFlags, processes_and_grace, with_worker_flags
from dueline_agents.runtime.serving import SCRIPT_CONCURRENCY, WEBHOOK_CONCURRENCY, run_workers

_FOLDER = click.Path(file_okay=False, path_type=Path)

_runners_rights = all_of(
    click.option(
        "--allow-host",
        "allow_hosts",
        metavar="HOST",
        multiple=True,
        help="A name, address or network that webhooks may call though it is not public. May be repeated.",
    ),
    click.option("--scripts-dir", type=_FOLDER, help="Tasks may run the programs in this folder."),
    click.option(
        "--allow-script",
        "allow_scripts",
        metavar="[NAME=]PATH",
        multiple=True,
        help="Tasks may run this program. May be repeated.",
    ),
)


@click.command()
@click.option("--state-dir", type=_FOLDER, help="This agent's own folder. Losing it costs only a rebuild.")
@click.option("--clock", type=click.Choice(["broker", "manual"]), help="For tests, `poll` commands can set the time.")
@click.option(
    "--lost-changelog",
    type=click.Choice(["refuse", "skip", "replay"]),
    help="If the changelog was deleted: go on without its tasks, or apply the old commands again.  [default: refuse]",
)
@click.option(
    "--allow-topic",
    "allow_topics",
    metavar="[TENANT:]GLOB",
    multiple=True,
    help="Messages may go to these topics. May be repeated.",
)
@monitoring_options
@with_settings
def scheduler(settings: Settings) -> None:
    """Run a scheduler agent. Start more to share the partitions."""
    from dueline_agents.runtime.monitoring import monitored
    from dueline_agents.scheduler import run_agent

    if settings.state_dir is None:
        raise click.UsageError("give this agent a folder with --state-dir or DUELINE_STATE_DIR")
    with monitored(settings) as stop:
        run_agent(settings, settings.state_dir, stop)


@click.command()
@click.option("--data-dir", type=_FOLDER, default=".dueline", show_default=True, help="Where data is kept.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True, help="The gateway's.")
@click.option("--kafka-port", type=click.IntRange(1, 65535), default=9092, show_default=True)
@click.option("--partitions", type=PARTITIONS, help="For a new namespace.  [default: 4]")
@click.option("--reload", is_flag=True, help="Restart the worker when a Python file under this folder changes.")
@_runners_rights
@click.argument("reference", metavar="[MODULE:APP]", required=False)
@monitoring_options
@with_settings
def dev(
    settings: Settings,
    data_dir: Path,
    port: int,
    kafka_port: int,
    partitions: int | None,
    reload: bool,
    reference: str | None,
) -> None:
    """Run the whole system on loopback, and a worker for the app. With --brokers, use that Kafka.

    Webhooks may call loopback, and messages may go to any topic.
    """
    from dueline.worker import load_app
    from dueline_agents.admin import provision
    from dueline_agents.gateway.server import listen
    from dueline_agents.local.development import run_everything, settings_for_development
    from dueline_agents.runtime.monitoring import monitored

    if reload and reference is None:
        raise click.UsageError("--reload needs MODULE:APP")
    app = load_app(reference) if reference else None
    settings = settings_for_development(settings if app is None else settings_of(app), data_dir)
    with (
        monitored(settings) as stop,
        listen(settings, "127.0.0.1", port) as listener,
        _kafka(settings, data_dir / "kafka", kafka_port) as settings,
    ):
        provision(settings, partitions)
        url = f"http://localhost:{listener.getsockname()[1]}"
        flags = f"--brokers {settings.brokers} --namespace {settings.namespace}"
        click.echo(f"Kafka is at {settings.brokers}, the dashboard at {url} and the API at {url}/docs.")
        click.echo("Stop with Ctrl-C.")
        click.echo(f"In another terminal, try:\n  dueline schedule hello --in 5s {flags}\n  dueline tail {flags}")
        click.echo(f"""  curl {url}/v1/tasks -d '{{"task_id": "from-curl", "delay_ms": 5000}}'""")
        run_everything(settings, data_dir, listener, reference, stop, reload=reload)


@click.command()
@_runners_rights
@click.option(
    "--queue", "queues", type=NAME, multiple=True, help="May be repeated.  [default: webhooks, and scripts if on]"
)
@click.option(
    "--concurrency",
    type=SLOTS,
    default=WEBHOOK_CONCURRENCY,
    show_default=True,
    help="Attempts at once in each process. One host gets a quarter.",
)
@click.option(
    "--script-concurrency",
    type=SLOTS,
    default=SCRIPT_CONCURRENCY,
    show_default=True,
    help="Attempts at once from the queue scripts.",
)
@processes_and_grace
@monitoring_options
@with_settings
def runner(
    settings: Settings,
    queues: tuple[str, ...],
    concurrency: int,
    script_concurrency: int,
    processes: int,
    grace: timedelta,
) -> None:
    """Call webhooks and run scripts. DUELINE_WEBHOOK_SECRET signs the requests."""
    from dueline_agents.runner import workers_of_runner
    from dueline_agents.runtime.monitoring import monitored

    with monitored(settings) as stop:
        workers = workers_of_runner(settings, queues, concurrency, script_concurrency, processes)
        run_workers(workers, stop, grace.total_seconds())


@click.command()
@click.argument("reference", metavar="MODULE:APP")
@with_worker_flags
@monitoring_options
@with_settings
def worker(settings: Settings, reference: str, flags: WorkerFlags) -> None:
    """Run an app's handlers. MODULE is looked for in the current folder first."""
    from dueline.worker import AppWork, load_app
    from dueline_agents.runtime.monitoring import monitored

    app = load_app(reference)
    settings, used = settings_of(app), app.queues()
    if flags.queues and set(used).isdisjoint(flags.queues):
        click.echo(
            f"Warning: no handler of {reference} is declared for these queues; its queues are: {', '.join(used)}",
            err=True,
        )
    with monitored(settings) as stop:
        run_workers([flags.worker(AppWork(reference), settings, used)], stop, flags.grace.total_seconds())


@click.command()
@click.option(
    "--database", "outbox_database", metavar="URL", help="The application's: sqlite:///FILE or postgresql://…"
)
@monitoring_options
@with_settings
def relay(settings: Settings) -> None:
    """Pass on the commands that applications have stored with transaction=. It creates its table."""
    from dueline.outbox.in_sqlalchemy import SqlAlchemyOutbox
    from dueline_agents.relay import Relay
    from dueline_agents.runtime.databases import applications_engine
    from dueline_agents.runtime.monitoring import monitored

    if settings.outbox_database is None:
        raise click.UsageError("give the application's database with --database or DUELINE_OUTBOX_DATABASE")
    table = SqlAlchemyOutbox(applications_engine(settings.outbox_database))
    with monitored(settings) as stop:
        Relay(table, settings).run(stop)


@click.command()
@with_settings
def demo(settings: Settings) -> None:
    """Watch a few tasks be scheduled, moved, canceled and emitted on a real broker."""
    from dueline_agents.admin import Cluster, provision
    from dueline_agents.local.demo import run_demo

    log_to_stderr(settings, logging.WARNING)
    logging.getLogger("dueline.client").setLevel(logging.ERROR)  # It would warn that the demo's group is new.
    for number in stop_signals():
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dueline-demo-")))
        settings = replace(stack.enter_context(_kafka(settings, folder / "kafka", None)), clock="broker")
        if _names_brokers():
            settings = replace(settings, namespace=f"{settings.namespace}-demo-{uuid.uuid4().hex[:6]}")
            stack.callback(Cluster(settings).delete_namespace)
        provision(settings, partitions=1)
        run_demo(settings, folder / "scheduler", click.echo)


def settings_of(app: App) -> Settings:
    """The running command's flags beat the app's own arguments."""
    flags = click.get_current_context().params
    return app.settings_with(config=flags["config"], **settings_among(flags))


def _names_brokers() -> bool:
    """Only the flag counts: a variable or file that points at production must not draw these commands there."""
    return click.get_current_context().params["brokers"] is not None


@contextlib.contextmanager
def _kafka(settings: Settings, folder: Path, port: int | None) -> Iterator[Settings]:
    if _names_brokers():
        yield settings
        return
    from dueline_agents.local.broker import LocalBroker

    click.echo("Starting Apache Kafka...")
    with LocalBroker(folder, port) as broker:
        yield replace(settings, brokers=broker.address, kafka={})


COMMANDS = (scheduler, worker, runner, relay, dev, demo)

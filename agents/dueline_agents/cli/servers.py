"""The commands that run servers. They import what they need late, because it is optional."""

import contextlib
import gc
import logging
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import click

from dueline import App
from dueline.settings import Settings
from dueline.worker import Worker, load_app
from dueline_agents.cli.options import DURATION, NAME, PARTITIONS, with_settings
from dueline_agents.cli.signals import stop_on_signals
from dueline_agents.logs import log_to_stderr
from dueline_agents.provisioning import provision
from dueline_topics.names import DEFAULT_QUEUE

_CONCURRENCY = 16
_DEV_GRACE_S = 5
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.option("--state-dir", type=_FOLDER, help="This agent's own folder. Losing it costs only a rebuild.")
@click.option("--clock", type=click.Choice(["broker", "manual"]), help="For tests, `poll` commands can set the time.")
@with_settings
def scheduler(settings: Settings) -> None:
    """Run a scheduler agent. Start more to share the partitions."""
    if settings.state_dir is None:
        raise click.UsageError("give this agent a folder with --state-dir or DUELINE_STATE_DIR")
    log_to_stderr()
    with stop_on_signals() as stop:
        _run_agent(settings, settings.state_dir, stop)


@click.command()
@click.option("--data-dir", type=_FOLDER, default=".dueline", show_default=True, help="Where data is kept.")
@click.option("--kafka-port", type=click.IntRange(1, 65535), default=9092, show_default=True)
@click.option("--partitions", type=PARTITIONS, help="For a new namespace.  [default: 4]")
@click.argument("reference", metavar="[MODULE:APP]", required=False)
@with_settings
def dev(settings: Settings, data_dir: Path, kafka_port: int, partitions: int | None, reference: str | None) -> None:
    """Run Kafka and a scheduler on loopback, and a worker for the app's queues. With --brokers, use that Kafka."""
    app = load_app(reference) if reference else None
    if app is not None:
        settings = _settings_of(app)
    log_to_stderr()
    with (
        stop_on_signals() as stop,
        _kafka(settings, data_dir / "kafka", kafka_port) as settings,
        ThreadPoolExecutor(1) as pool,
    ):
        provision(settings, partitions)
        flags = f"--brokers {settings.brokers} --namespace {settings.namespace}"
        click.echo(f"Kafka is at {settings.brokers}. Stop with Ctrl-C. In another terminal, try:")
        click.echo(f"  dueline schedule hello --in 5s {flags}\n  dueline tail {flags}")
        if app is None or reference is None:
            _run_agent(settings, data_dir / "scheduler", stop)
            return
        # The agent outlasts the worker, to answer its last commands.
        stop_agent = threading.Event()
        agent = pool.submit(_run_agent, settings, data_dir / "scheduler", stop_agent)
        agent.add_done_callback(lambda _: stop.set())
        try:
            Worker(reference, settings, sorted({DEFAULT_QUEUE, *app.queues()}), _CONCURRENCY, 1).run(stop, _DEV_GRACE_S)
        finally:
            stop_agent.set()
        agent.result()


@click.command()
@click.argument("reference", metavar="MODULE:APP")
@click.option(
    "--queue", "queues", type=NAME, multiple=True, default=[DEFAULT_QUEUE], show_default=True, help="May be repeated."
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    default=_CONCURRENCY,
    show_default=True,
    help="Attempts at once in each process.",
)
@click.option("--processes", type=click.IntRange(1, 256), default=1, show_default=True, help="How many run handlers.")
@click.option(
    "--grace", type=DURATION, default="25s", show_default=True, help="How long attempts get to end after SIGTERM."
)
@with_settings
def worker(
    settings: Settings, reference: str, queues: tuple[str, ...], concurrency: int, processes: int, grace: timedelta
) -> None:
    """Run an app's handlers. MODULE is looked for in the current folder first.

    \b
    dueline worker tasks:app --queue default --queue mail
    """
    app = load_app(reference)
    settings = _settings_of(app)
    log_to_stderr()
    if not app.queues().intersection(queues):
        used = ", ".join(sorted(app.queues())) or "none"
        click.echo(f"Warning: no handler of {reference} is declared for these queues; its queues are: {used}", err=True)
    with stop_on_signals() as stop:
        Worker(reference, settings, queues, concurrency, processes).run(stop, grace.total_seconds())


@click.command()
@with_settings
def demo(settings: Settings) -> None:
    """Watch a few tasks be scheduled, moved, canceled and emitted on a real broker."""
    from dueline_agents.cluster import Cluster
    from dueline_agents.demo import run_demo

    log_to_stderr(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dueline-demo-")))
        settings = replace(stack.enter_context(_kafka(settings, folder / "kafka", None)), clock="broker")
        if _names_brokers():
            settings = replace(settings, namespace=f"{settings.namespace}-demo-{uuid.uuid4().hex[:6]}")
            stack.callback(Cluster(settings).delete_namespace)
        provision(settings, partitions=1)
        run_demo(settings, folder / "scheduler", click.echo)


def _settings_of(app: App) -> Settings:
    flags = click.get_current_context().params
    return app.settings_with(**{name: flags[name] for name in ("brokers", "namespace", "config")})


def _names_brokers() -> bool:
    """Only the flag counts: a variable or file that points at production must not draw these commands there."""
    return click.get_current_context().params["brokers"] is not None


@contextlib.contextmanager
def _kafka(settings: Settings, folder: Path, port: int | None) -> Iterator[Settings]:
    if _names_brokers():
        yield settings
        return
    from dueline_agents.local import LocalBroker

    click.echo("Starting Apache Kafka...")
    with LocalBroker(folder, port) as broker:
        yield replace(settings, brokers=broker.address, kafka={})


def _run_agent(settings: Settings, state_dir: Path, stop: threading.Event) -> None:
    from dueline_agents.scheduler import Agent

    # A cycle makes thousands of short-lived objects and no reference cycles, so collecting seldom is safe.
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    Agent(settings, state_dir).run(stop)


COMMANDS = (scheduler, worker, dev, demo)

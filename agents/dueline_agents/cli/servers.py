"""The commands that run servers. They import what they need late, because it is optional."""

import contextlib
import gc
import logging
import signal
import tempfile
import threading
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from dueline.settings import Settings
from dueline_agents.cli.options import PARTITIONS, with_settings
from dueline_agents.cli.signals import stop_on_signals
from dueline_agents.logs import log_to_stderr
from dueline_agents.provisioning import provision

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
@with_settings
def dev(settings: Settings, data_dir: Path, kafka_port: int, partitions: int | None) -> None:
    """Run Kafka and a scheduler on loopback. With --brokers, use that Kafka."""
    log_to_stderr()
    with stop_on_signals() as stop, _kafka(settings, data_dir / "kafka", kafka_port) as settings:
        provision(settings, partitions)
        flags = f"--brokers {settings.brokers} --namespace {settings.namespace}"
        click.echo(f"Kafka is at {settings.brokers}. Stop with Ctrl-C. In another terminal, try:")
        click.echo(f"  dueline schedule hello --in 5s {flags}\n  dueline tail {flags}")
        _run_agent(settings, data_dir / "scheduler", stop)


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


COMMANDS = (scheduler, dev, demo)

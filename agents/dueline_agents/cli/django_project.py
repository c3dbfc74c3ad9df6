"""The commands of `manage.py dueline`."""

from functools import partial
from typing import Any

import click
from django.core.exceptions import ImproperlyConfigured

from dueline.django import Backend, DjangoWork
from dueline.django.outbox import DjangoOutbox
from dueline_agents.cli.errors import explained
from dueline_agents.cli.options import all_of, monitoring_options, with_settings
from dueline_agents.cli.servers import settings_of
from dueline_agents.cli.worker_flags import WorkerFlags, with_worker_flags
from dueline_agents.relay import Relay
from dueline_agents.runtime.monitoring import monitored
from dueline_agents.runtime.serving import in_threads, run_workers

_common = all_of(
    click.option("--backend", metavar="ALIAS", default="default", show_default=True, help="Its name in TASKS."),
    # Django has read these already.
    click.option("--settings", "_settings", hidden=True, expose_value=False),
    click.option("--pythonpath", hidden=True, expose_value=False),
    monitoring_options,
    with_settings,
)


class _Commands(click.Group):
    """A group that explains errors as the `dueline` command does."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explained(ctx):
                return super().invoke(ctx)
        except ImproperlyConfigured as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
def main() -> None:
    """dueline within this Django project."""


@main.command()
@with_worker_flags
@_common
def worker(backend: str, flags: WorkerFlags, **_: object) -> None:
    """Run the project's tasks, and relay those that were enqueued in transactions."""
    work = DjangoWork(backend)
    tasks = work.backend()
    settings, used = settings_of(tasks.app), sorted({*tasks.queues, *tasks.app.queues()})
    with monitored(settings) as stop, in_threads(stop, [partial(_relay_of(tasks).run, stop)]):
        run_workers([flags.worker(work, settings, used)], stop, flags.grace.total_seconds())


@main.command()
@_common
def relay(backend: str, **_: object) -> None:
    """Only relay the commands that were stored in transactions."""
    tasks = DjangoWork(backend).backend()
    with monitored(settings_of(tasks.app)) as stop:
        _relay_of(tasks).run(stop)


def _relay_of(backend: Backend) -> Relay:
    return Relay(DjangoOutbox(backend.database), settings_of(backend.app))

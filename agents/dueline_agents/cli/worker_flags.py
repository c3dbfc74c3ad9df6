"""The flags of the commands that run workers."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Final

import click

from dueline.settings import Settings
from dueline_agents.cli.options import DURATION, NAME, all_of
from dueline_agents.runtime.serving import CONCURRENCY

if TYPE_CHECKING:
    from dueline.worker import Work, Worker

SLOTS: Final = click.IntRange(1, 10_000)

processes_and_grace: Final = all_of(
    click.option(
        "--processes", type=click.IntRange(1, 256), default=1, show_default=True, help="How many run attempts."
    ),
    click.option(
        "--grace", type=DURATION, default="25s", show_default=True, help="How long attempts get to end after SIGTERM."
    ),
)
_options: Final = all_of(
    click.option("--queue", "queues", type=NAME, multiple=True, help="May be repeated.  [default: all of the app's]"),
    click.option(
        "--concurrency", type=SLOTS, default=CONCURRENCY, show_default=True, help="Attempts at once in each process."
    ),
    processes_and_grace,
    click.option("--max-runs", type=click.IntRange(1), help="Replace a process once it has begun this many attempts."),
    click.option(
        "--max-memory", type=click.IntRange(1), metavar="MIB", help="Replace a process that has grown past this."
    ),
)


@dataclass(frozen=True)
class WorkerFlags:
    """What a `worker` command was given."""

    queues: tuple[str, ...]
    concurrency: int
    processes: int
    grace: timedelta
    max_runs: int | None
    max_memory: int | None

    def worker(self, work: "Work", settings: Settings, default_queues: Sequence[str]) -> "Worker":
        from dueline.worker import Recycling, Worker

        recycling = Recycling(self.max_runs, self.max_memory)
        return Worker(work, settings, self.queues or default_queues, self.concurrency, self.processes, recycling)


def with_worker_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a worker's flags, and passes the command `flags` in their place."""

    @_options
    @functools.wraps(command)
    def run(**given: Any) -> None:
        flags = WorkerFlags(**{field.name: given.pop(field.name) for field in fields(WorkerFlags)})
        command(flags=flags, **given)

    return run

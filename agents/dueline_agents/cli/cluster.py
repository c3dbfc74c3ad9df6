"""The commands that show and grow a running namespace."""

import sys
import time
from collections.abc import Iterator
from typing import Final

import click

from dueline._telemetry.terminal import counted, printable
from dueline.settings import Settings
from dueline_agents.admin import Resize, Status, read_status, scaling
from dueline_agents.cli.options import PARTITIONS, json_option, with_settings
from dueline_agents.cli.output import on_terminal, print_json, print_line, print_table, progress_bar, shown_time
from dueline_topics.calendar import format_time
from dueline_topics.durations import format_distance, format_duration

_LINE_EVERY_S: Final = 5.0


@click.command()
@json_option
@with_settings
def status(settings: Settings, as_json: bool) -> None:
    """Show the layout, agents, standbys, workers, lag and queues. Exits 1 if something is wrong."""
    report = read_status(settings)
    if as_json:
        print_json(report)
    elif report.topics:
        click.echo(f"Layout: {_layout(report)}")
        for header, rows in _tables(report):
            if rows:
                click.echo()
                print_table(header.split(", "), rows)
    for warning in report.warnings:
        print_line(f"Warning: {warning}", err=True)
    for problem in report.problems:
        click.echo("\n".join(map(printable, f"Problem: {problem}".split("\n"))), err=True)
    if report.problems:
        sys.exit(1)


@click.command()
@click.option("--partitions", type=PARTITIONS, required=True, help="How many there shall be.")
@json_option
@with_settings
def scale(settings: Settings, partitions: int, as_json: bool) -> None:
    """Add partitions, and follow the tasks until all have moved.

    It is safe to interrupt and to run again.
    """
    is_live = on_terminal() and sys.stderr.isatty() and not as_json
    said, line_at_s = None, 0.0
    with progress_bar(is_wanted=is_live) as show:
        for news in scaling.scale(settings, partitions):
            if isinstance(news, str):
                if news != said:
                    click.echo(said := news, sys.stderr if as_json else sys.stdout)
            elif is_live:
                show(_progress(news), news.moved, news.moved + news.to_move)
            elif time.monotonic() >= line_at_s:
                line_at_s = time.monotonic() + _LINE_EVERY_S
                print_json(news) if as_json else click.echo(_progress(news))
    if as_json:
        print_json({"done": True})


def _progress(resize: Resize) -> str:
    shape = f"{resize.previous} to {resize.count} partitions"
    if resize.unheard:
        return f"{shape}: moved at least {resize.moved:,} tasks; {resize.unheard} partitions have yet to report"
    if resize.to_move:
        return f"{shape}: moved {resize.moved:,} of about {resize.moved + resize.to_move:,} tasks"
    wait = (
        f"waiting {format_duration(resize.grace_left_ms)} for stale producers" if resize.grace_left_ms else "settling"
    )
    return f"{shape}: moved {resize.moved:,} tasks; {wait}"


def _layout(report: Status) -> str:
    if report.resize:
        size = len(report.partitions)
        return f"resizing from {_progress(report.resize)}" + f"; then to {size}" * (size > report.resize.count)
    if report.layout is None:
        return "unknown, since no agent answered"
    return counted(report.layout, "partition")


def _tables(report: Status) -> Iterator[tuple[str, list[tuple[object, ...]]]]:
    yield "Topic, Partitions, Replicas", [(t.name, t.partitions, t.replicas) for t in report.topics]
    yield "Agent, Host, Partitions", [(a.name, a.host, _held(a.partitions)) for a in report.agents]
    yield "Worker, Queue, Partitions", [(w.name, w.queue, _held(w.partitions)) for w in report.workers]
    yield (
        "Partition, Lag, Tasks, Agent",
        [(p.partition, p.lag, "?" if p.tasks is None else p.tasks, p.agent or "none") for p in report.partitions],
    )
    yield (
        "Standby, Partition, Lag, Ready",
        [
            (each.agent, p.partition, "?" if each.lag is None else each.lag, "yes" if each.is_warm else "not yet")
            for p in report.partitions
            for each in p.standbys
        ],
    )
    yield (
        "Queue, Waiting, Due, Running, Failed, Oldest due",
        [
            (
                q.queue + " (paused)" * q.is_paused,
                q.waiting,
                q.due,
                q.running,
                q.failed,
                _since(q.oldest_due_at, report),
            )
            for q in report.queues
        ],
    )


def _held(partitions: list[int]) -> str:
    return ", ".join(map(str, partitions)) or "none (spare)"


def _since(at_ms: int | None, report: Status) -> str:
    if at_ms is None:
        return ""
    if on_terminal():
        return shown_time(at_ms)
    return f"{format_time(at_ms)}, {format_distance(min(0, at_ms - (report.now or 0)))}"


COMMANDS = (status, scale)

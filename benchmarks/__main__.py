"""Runs the scenarios, and prints each figure's median and range as a Markdown table."""

import statistics
import tempfile
from pathlib import Path

import click

from benchmarks import (
    api_scenarios,
    command_scenarios,
    operating_scenarios,
    scaling_scenarios,
    scenarios,
    schedule_scenarios,
    target_scenarios,
    worker_scenarios,
)
from benchmarks.rig import Rig
from dueline_agents.local import LocalBroker

SCENARIOS = {
    scenario.__name__: scenario
    for module in (
        scenarios,
        worker_scenarios,
        scaling_scenarios,
        schedule_scenarios,
        target_scenarios,
        api_scenarios,
        command_scenarios,
        operating_scenarios,
    )
    for scenario in module.SCENARIOS
}


def _shown(value):
    return f"{value:,.1f}" if value < 20 else f"{value:,.0f}"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1))
def main(names, runs):
    """Run it on a machine that is doing nothing else."""
    with tempfile.TemporaryDirectory(prefix="dueline-bench-") as scratch, LocalBroker(Path(scratch)) as broker:

        def run(scenario):
            with Rig(broker.address, Path(scratch)) as rig:
                return scenario(rig)

        run(scenarios.warm_up)
        click.echo("| Scenario | Figure | Median | Range |\n|---|---|---|---|")
        for name in names or SCENARIOS:
            results = [run(SCENARIOS[name]) for _ in range(runs)]
            for figure in results[0]:
                values = [result[figure] for result in results]
                spread = f"{_shown(min(values))} to {_shown(max(values))}"
                click.echo(f"| {name} | {figure} | {_shown(statistics.median(values))} | {spread} |")


main()

"""Runs the scenarios, and prints each figure's median and range as a Markdown table."""

import statistics

import click

from benchmarks import (
    api_scenarios,
    app_scenarios,
    command_scenarios,
    failover_scenarios,
    load_scenarios,
    on_call_scenarios,
    operating_scenarios,
    scaling_scenarios,
    scenarios,
    schedule_scenarios,
    slot_scenarios,
    target_scenarios,
    tie_scenarios,
    worker_load_scenarios,
    worker_scenarios,
)
from benchmarks.broker import cold_option, warm_broker
from benchmarks.figures import shown
from benchmarks.rig import Rig

SCENARIOS = {
    scenario.__name__: scenario
    for module in (
        scenarios,
        load_scenarios,
        worker_scenarios,
        slot_scenarios,
        worker_load_scenarios,
        scaling_scenarios,
        failover_scenarios,
        schedule_scenarios,
        target_scenarios,
        api_scenarios,
        app_scenarios,
        tie_scenarios,
        command_scenarios,
        on_call_scenarios,
        operating_scenarios,
    )
    for scenario in module.SCENARIOS
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)))
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1))
@click.option("--slow-jit", is_flag=True, help="Leave the broker's optimizing compiler off, as `dueline dev` does.")
@cold_option
def main(names, runs, slow_jit, is_cold):
    """Run it on a machine that is doing nothing else."""
    with warm_broker(is_cold, slow_jit) as (broker, folder):

        def run(scenario):
            with Rig(broker.address, folder, broker) as rig:
                return scenario(rig)

        click.echo("| Scenario | Figure | Median | Range |\n|---|---|---|---|")
        for name in names or SCENARIOS:
            results = [run(SCENARIOS[name]) for _ in range(runs)]
            for figure in results[0]:
                values = [result[figure] for result in results]
                spread = f"{shown(min(values))} to {shown(max(values))}"
                click.echo(f"| {name} | {figure} | {shown(statistics.median(values))} | {spread} |")


main()

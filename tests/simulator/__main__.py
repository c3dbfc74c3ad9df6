"""`make simulate`."""

import json
import sys
from concurrent.futures import ProcessPoolExecutor

import click

from dueline_agents.runtime.gc_tuning import tune_gc
from tests.simulator.sabotage import CATCHING_SEEDS, SABOTAGES, first_catch
from tests.simulator.world import simulate


def find_catches(pool, seeds):
    """Tries each rule's last seed first, and saves those that catch. True if every rule is caught."""
    known, caught = json.loads(CATCHING_SEEDS.read_text()), {}
    tries = [[known.get(rule, seeds[0]), *seeds] for rule in SABOTAGES]
    for rule, catch in zip(SABOTAGES, pool.map(first_catch, SABOTAGES, tries), strict=True):
        click.echo(f"{rule}: " + ("caught by seed {}, as '{}'".format(*catch) if catch else "NOT CAUGHT"))
        caught |= {rule: catch[0]} if catch else {}
    CATCHING_SEEDS.write_text(json.dumps(caught, indent=2) + "\n")
    return len(caught) == len(SABOTAGES)


@click.command()
@click.option("--seeds", "count", default=1, show_default=True, type=click.IntRange(1), help="How many histories.")
@click.option("--seed", "first", default=0, show_default=True, help="The first one's seed.")
@click.option("--sabotage", is_flag=True, help="Break each rule in turn, and save a seed that catches it.")
@click.option("--processes", type=click.IntRange(1), help="[default: one for each core]")
def main(count, first, sabotage, processes):
    """Exits 1 on a violation, or with --sabotage, if there is none."""
    seeds = range(first, first + count)
    with ProcessPoolExecutor(processes, initializer=tune_gc) as pool:
        if sabotage:
            sys.exit(not find_catches(pool, seeds))
        for failure in filter(None, pool.map(simulate, seeds, chunksize=10)):
            click.echo(failure.report)
            pool.shutdown(cancel_futures=True)
            sys.exit(1)
    click.echo(f"No violation in seeds {seeds[0]} to {seeds[-1]}.")


if __name__ == "__main__":
    main()

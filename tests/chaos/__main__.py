"""Runs the load through a storm of faults, and prints the ledger's findings."""

import asyncio
import math
import os
import pickle
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from dueline_agents.cli.options import DURATION
from dueline_agents.local.jars import fetch, kafka_jars
from tests.chaos.faults import KINDS, NETWORK_KINDS
from tests.chaos.installation import Installation
from tests.chaos.ledger import LOST, audit
from tests.chaos.load import Load
from tests.chaos.network import Loopback, Network
from tests.chaos.report import ACCEPTED_SHARE_MIN, accepted_share, report
from tests.chaos.storm import Storm
from tests.chaos.witness import Witness
from tests.support import ROOT

_SETTLE_S = 120
_AUDIT_PAUSE_S = 5


@click.command()
@click.option("--seed", default=1, show_default=True, help="Draws the faults and the load.")
@click.option("--duration", type=DURATION, default="10m", show_default=True)
@click.option("--rate", type=click.IntRange(1), default=60, show_default=True, help="New tasks a second.")
@click.option("--without", type=click.Choice(list(KINDS)), multiple=True, help="A fault to leave out. May be repeated.")
@click.option("--keep", is_flag=True, help="Keep the logs and data even if all went well.")
@click.option("--loopback", is_flag=True, help="Run without network namespaces, and so without faults of links.")
def main(seed, duration, rate, without, keep, loopback):
    """Exits with status 1 if a promise was broken, or too few submissions were accepted."""
    if not loopback and (cause := Network.why_impossible()):
        raise click.UsageError(f"{cause}; give --loopback to run without them")
    kinds = [kind for kind in KINDS if kind not in without and not (loopback and kind in NETWORK_KINDS)]
    fetch(kafka_jars())  # Within the network, nothing can be fetched.
    folder, duration_s = Path(tempfile.mkdtemp(prefix="dueline-chaos-")), duration.total_seconds()
    _isolate(folder)
    _say(f"Starting in {folder}")
    with (
        Loopback() if loopback else Network(seed) as network,
        Installation(folder, network).running() as installation,
        Witness(installation.brokers.address, installation.settings.namespace, folder) as witness,
    ):
        load = Load(installation.brokers.address, seed)
        storm = Storm(installation, seed, kinds, _say)
        _say(f"Seed {seed}: {rate} tasks a second for {duration_s:g} s")
        _run_together(load, storm, rate, duration_s)
        _say("Waiting for the last tasks")
        history, violations = _settle(witness, load.calls)
        incidents = installation.incidents()
    click.echo(f"\n{report(history, violations, storm.faults, incidents)}")
    has_failed = bool(violations) or accepted_share(history.calls) < ACCEPTED_SHARE_MIN
    if has_failed or incidents or keep:
        (folder / "history.pickle").write_bytes(pickle.dumps((history, storm.faults)))
        click.echo(f"\nThe logs, the data and the history are kept in {folder}")
    else:
        shutil.rmtree(folder)
    sys.exit(int(has_failed))


def _isolate(folder):
    """Neither the developer's variables nor a dueline.toml may change a setting."""
    for name in list(os.environ):
        if name.startswith("DUELINE_") and name not in ("DUELINE_CACHE_DIR", "DUELINE_MAVEN_URL"):
            del os.environ[name]
    os.environ["PYTHONPATH"] = str(ROOT)
    os.chdir(folder)


def _run_together(load, storm, rate, duration_s):
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        raging = pool.submit(storm.rage, duration_s, done)
        raging.add_done_callback(lambda _: done.set())
        try:
            asyncio.run(load.run(rate, duration_s, done))
        finally:
            done.set()
    raging.result()


def _settle(witness, calls):
    """Work that is still under way looks lost, so it waits for as long as the amount of that is falling."""
    fewest, deadline_s = math.inf, math.inf
    while True:
        time.sleep(_AUDIT_PAUSE_S)
        history = witness.history(calls)
        violations = audit(history)
        if (lost := sum(each.kind == LOST for each in violations)) < fewest:
            fewest, deadline_s = lost, time.monotonic() + _SETTLE_S
        if not lost or time.monotonic() > deadline_s:
            return history, violations


def _say(text):
    click.echo(f"{time.strftime('%H:%M:%S')} {text}")


main()

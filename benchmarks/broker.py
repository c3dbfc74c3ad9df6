"""The broker that every benchmark runs against."""

import contextlib
import tempfile
from pathlib import Path

import click

from benchmarks.rig import Rig, steady
from tests.support.distance import ProxiedBroker

# Unlike the local broker's own options, these leave Java's optimizing compiler on, as it is in production.
JAVA_OPTIONS = ("-Xms2g", "-Xmx2g", "-Xmn1g", "-XX:+UseSerialGC", "-XX:MaxTenuringThreshold=1", "-XX:+AlwaysPreTouch")
_SLOW_JIT = ("-XX:TieredStopAtLevel=1",)

cold_option = click.option(
    "--cold", "is_cold", is_flag=True, help="Skip the warm-up, to try things rather than measure."
)


@contextlib.contextmanager
def warm_broker(is_cold=False, slow_jit=False):
    """Yields it and its folder, once the compiler has had both large and small transactions to learn from."""
    with (
        tempfile.TemporaryDirectory(prefix="dueline-bench-") as scratch,
        ProxiedBroker(Path(scratch), java_options=JAVA_OPTIONS + _SLOW_JIT * slow_jit) as broker,
    ):
        if not is_cold:
            _warm_up(broker, Path(scratch))
        yield broker, Path(scratch)


def _warm_up(broker, folder):
    click.echo("Warming up the broker, for two minutes", err=True)
    for rate, seconds in ((10_000, 10), (200, 70), (200, 30)):
        with Rig(broker.address, folder) as rig:
            rig.start_agent()
            steady(rig, rate, lambda elapsed, seconds=seconds: elapsed >= seconds)

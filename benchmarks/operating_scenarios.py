"""What metrics cost."""

import re
import sys

from benchmarks.rig import after_intake_ms
from tests.support.processes import DUELINE


def metrics_cost(rig, count=200_000):
    """The host's speed varies by more than this cost, so it is timed inside one agent."""
    words = rig.command("scheduler", "--state-dir", rig.folder / "agent", "--metrics-port", 0)[len(DUELINE) :]
    agent = rig.serve("agent", [sys.executable, "-m", "benchmarks.timed_agent", *words]).await_log("Running")
    arrivals = rig.arrivals()
    rig.send(count, after_intake_ms(count))
    arrivals.await_all(count)
    agent.stop()
    return {"share of the agent's loop, %": 100 * float(re.search(r"Share (\S+)", agent.log)[1])}


SCENARIOS = (metrics_cost,)

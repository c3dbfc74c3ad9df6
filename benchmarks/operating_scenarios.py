"""The dashboard, and what metrics cost."""

import re
import sys
import time

from benchmarks.api_scenarios import history_in, start_gateway
from benchmarks.rig import DAY_MS, after_intake_ms, now_ms
from tests.support.api import Api
from tests.support.processes import DUELINE, eventually


def dashboard(rig, count=1_000_000):
    """All the tasks are in the scheduler and in SQLite, and due within a day. Each page's worst of 10 requests."""
    rig.start_agent()
    rig.start_worker()
    history, flags = history_in(rig, "sqlite")
    rig.serve("history", rig.command("history", *flags))
    rig.send(1_000, None, cron="0 3 * * *")
    rig.send(1_000, now_ms(), target={"type": "handler", "name": "unknown"}, retry={"max_attempts": 1})
    rig.send(1_000, now_ms(), priority="wrong")
    for part in range(100):
        rig.send(count // 100, now_ms() + DAY_MS * (part + 10) // 110)
    lasts = rig.last_on_each_partition()
    eventually(lambda: all(history.task("default", task_id) for task_id in lasts), 900)
    api = rig.enter_context(Api(f"http://127.0.0.1:{start_gateway(rig, *flags)}"))
    eventually(lambda: api.get("/readyz").is_success)

    started = time.perf_counter()
    whole = eventually(lambda: "data-pending" not in (text := api.get("/").text) and text)
    figures = {"the first overview, until all its parts are in, ms": (time.perf_counter() - started) * 1000}
    assert max(int(each.replace(",", "")) for each in re.findall(r"<dd>([\d,]+)", whole)) >= count

    def times_ms(path):
        for _ in range(10):
            yield api.get(path).raise_for_status().elapsed.total_seconds() * 1000
            time.sleep(1 if path == "/" else 0)

    filters = ("", "prefix=ab", "state=failed", "state=pending&handler=unknown")
    pages = ("/", "/?span=7d", "/schedules", "/failures", "/refused", f"/tasks/{lasts[0]}", "/new")
    return figures | {f"{path}, ms": max(times_ms(path)) for path in (*pages, *(f"/tasks?{each}" for each in filters))}


def metrics_cost(rig, count=200_000):
    """The host's speed varies by more than this cost, so it is timed inside one agent."""
    words = rig.command("scheduler", "--state-dir", rig.folder / "agent", "--metrics-port", 0)[len(DUELINE) :]
    agent = rig.serve("agent", [sys.executable, "-m", "benchmarks.timed_agent", *words]).await_log("Running")
    arrivals = rig.arrivals()
    rig.send(count, after_intake_ms(count))
    arrivals.await_all(count)
    agent.stop()
    return {"share of the agent's loop, %": 100 * float(re.search(r"Share (\S+)", agent.log)[1])}


SCENARIOS = (dashboard, metrics_cost)

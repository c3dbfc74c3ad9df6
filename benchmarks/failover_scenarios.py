"""How late tasks are as agents die, stop and join, and how fast a store is restored."""

import random
import time

from benchmarks.rig import DAY_MS, PARTITIONS, beside_steady_load, now_ms, schedule_command
from dueline_agents.admin import live_agents
from tests.support.processes import eventually


def _fill(rig, count):
    rig.produce(schedule_command(now_ms() + random.randrange(DAY_MS, 30 * DAY_MS)) for _ in range(count))
    rig.await_applied()


def _await_calm(rig, count):
    """Until so many agents have even shares, and every partition has its one standby."""

    def is_calm():
        agents = live_agents(rig.settings)
        shares = [len(each.holds) for each in agents]
        is_even = len(agents) == count and sum(shares) == PARTITIONS and max(shares) - min(shares) <= 1
        copies = PARTITIONS * (count > 1)
        return is_even and sum(len(each.follows) for each in agents) == sum(len(each.warm) for each in agents) == copies

    eventually(is_calm, 900, pause_s=1)


def _worst_lateness_s(rig, agents):
    """At 1,000 tasks a second, from before each event until all is calm again, restores for new standbys included."""

    def around(event):
        def work():
            time.sleep(3)
            event()
            time.sleep(3)
            _await_calm(rig, len(agents))

        return max(beside_steady_load(rig, work)[1]) / 1000

    def join():
        agents.append(rig.launch_agent())

    def busiest():
        name = max(live_agents(rig.settings), key=lambda each: len(each.holds)).agent
        agents.remove(agent := next(each for each in agents if f"Agent {name}" in each.log))
        return agent

    _await_calm(rig, len(agents))
    figures = {
        "an agent joins with an empty folder, s": around(join),
        "one is killed, s": around(lambda: busiest().kill()),
    }
    return figures | {"one gets SIGTERM, s": around(lambda: busiest().stop())}


def failover(rig, waiting=300_000):
    agents = [rig.start_agent()]
    _fill(rig, waiting)
    agents.append(rig.launch_agent())
    return _worst_lateness_s(rig, agents)


def large_failover(rig):
    return failover(rig, 3_000_000)


def overdue_failover(rig, overdue=1_000_000):
    """The tasks in the table are long due, on a paused queue. Without a standby, they are ranked before any fires."""
    agents = [rig.start_agent()]
    rig.client.pause_queue("backlog")
    rig.produce(schedule_command(now_ms() - 60_000, queue="backlog", priority=n % 10) for n in range(overdue))
    rig.await_applied()
    agents.append(rig.launch_agent())
    return _worst_lateness_s(rig, agents)


def restore(rig, count=1_000_000):
    """A lone agent with an empty folder, from when it joins until every partition has answered."""
    first = rig.start_agent()
    _fill(rig, count)
    first.stop()
    successor = rig.launch_agent().await_log("joins")
    started = time.perf_counter()
    successor.await_log("Running", timeout_s=600)
    rig.await_applied()
    return {"rows/s": count / (time.perf_counter() - started)}


SCENARIOS = (failover, large_failover, overdue_failover, restore)

"""What adding partitions and restarting agents cost."""

import time

import psutil

from benchmarks.rig import DAY_MS, PARTITIONS, after_intake_ms, beside_steady_load, now_ms, resident_mib, spread
from dueline_agents.admin.overview import Inspector


def resize(rig, count=1_000_000):
    agent = rig.start_agent()
    rig.send(count, now_ms() + DAY_MS)
    rig.await_applied()
    before_mib = resident_mib(agent)
    rig.grow_outputs(8)

    def move():
        started, samples = time.perf_counter(), []
        rig.cluster.grow(rig.settings.names.commands, 8)
        with Inspector(rig.settings) as inspector:
            while True:
                time.sleep(0.5)
                samples.append(resident_mib(agent))
                overview = inspector.overview(range(PARTITIONS))
                if {(each.count, each.to_move) for each in overview.reports.values()} == {(8, 0)}:
                    return overview.resize().moved / (time.perf_counter() - started), samples

    (rate, samples), lateness_ms = beside_steady_load(rig, move)
    half = len(samples) // 2
    memory = {"before": before_mib, "first half": max(samples[:half]), "second half": max(samples[half:])}
    return {"rows moved/s": rate, **{f"{name}, MiB": mib for name, mib in memory.items()}, **spread(lateness_ms)}


def rolling_restart(rig, waiting=20_000):
    agents = {name: rig.start_agent(name) for name in "abc"}
    rig.send(waiting, now_ms() + DAY_MS)
    rig.await_applied()

    def restart():
        for name, agent in agents.items():
            time.sleep(3)
            agent.stop()
            rig.start_agent(name)

    return spread(beside_steady_load(rig, restart)[1])


def idle(rig, seconds=60):
    rig.begin_with(64)
    process = psutil.Process(rig.start_agent().pid)
    time.sleep(15)
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return {"64 partitions, % of a core": 100 * (sum(process.cpu_times()[:2]) - before) / seconds}


def footprint(rig, count=200_000):
    """Kafka's records are random, so they do not compress."""
    agent = rig.start_agent("only")
    rig.send(count, now_ms() + DAY_MS)
    rig.await_applied()
    agent.stop()
    figures = {"state folder, bytes a waiting task": rig.folder_bytes("only") / count}
    figures["Kafka, bytes a waiting task"] = (waiting := rig.kafka_bytes()) / count
    rig.start_agent("only")
    arrivals = rig.arrivals()
    rig.send(count, after_intake_ms(count))
    arrivals.await_all(count)
    figures["Kafka, bytes a task from schedule to emission"] = (rig.kafka_bytes() - waiting) / count
    return figures


SCENARIOS = (resize, rolling_restart, idle, footprint)

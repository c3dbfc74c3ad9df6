"""Whether speed and memory hold up under another shape of load, a very large table, and time."""

import os
import random

from benchmarks.rig import DAY_MS, after_intake_ms, now_ms, resident_mib, schedule_command, spread, steady
from dueline_topics.messages import new_serials


def _in_and_out(rig, count=200_000, fields=dict, **slowest):
    """Submits tasks that are all due at one instant, and consumes them."""
    rig.await_applied()
    arrivals, started_ms, due_ms = rig.arrivals(), now_ms(), after_intake_ms(count, **slowest)
    rig.produce(schedule_command(due_ms, **fields()) for _ in range(count))
    rig.await_applied()
    intake_ms = now_ms() - started_ms
    assert now_ms() < due_ms, "intake ran into the burst"
    return {
        "intake, tasks/s": count / intake_ms * 1000,
        "burst, tasks/s": count / max(arrivals.await_all(count)) * 1000,
    }


def plain(rig):
    rig.start_agent()
    return _in_and_out(rig)


def with_serials(rig):
    rig.serials = new_serials()
    return plain(rig)


def medium_payloads(rig):
    """10 KiB of random text each."""
    agent = rig.start_agent()
    figures = _in_and_out(rig, 20_000, lambda: {"payload": os.urandom(5_119).hex()}, rate=1_000)
    return figures | {"memory, MiB": resident_mib(agent)}


def many_partitions(rig):
    rig.begin_with(64)
    rig.start_agent()
    return _in_and_out(rig) | spread(steady(rig, 200, lambda seconds: seconds >= 8))


def many_tenants(rig):
    agent = rig.start_agent()
    figures = _in_and_out(rig, fields=lambda: {"tenant": f"tenant-{random.randrange(10_000)}"})
    return figures | {"memory, MiB": resident_mib(agent)}


def two_agents(rig):
    agents = [rig.start_agent(), rig.start_agent()]
    rig.partitions_of(agents[0], agents=2)
    return _in_and_out(rig)


def large_table(rig, step=1_000_000):
    agent, figures = rig.start_agent(), {}
    for count in range(step, 10 * step + 1, step):
        started_ms = now_ms()
        rig.produce(schedule_command(now_ms() + random.randrange(DAY_MS, 30 * DAY_MS)) for _ in range(step))
        rig.await_applied()
        found = {"filling, tasks/s": step / (now_ms() - started_ms) * 1000, "memory, MiB": resident_mib(agent)}
        if count in (step, 10 * step):
            found |= _in_and_out(rig, rate=4_000)
        figures |= {f"{count:,} waiting: {name}": value for name, value in found.items()}
    return figures


def soak(rig, rate=2_000, minutes=25, parts=5):
    """Beside the tasks that fire, a quarter as many are scheduled for later and canceled two seconds afterwards.

    It outlasts `keep_finished` by two parts, which show whether the table stops growing.
    """
    agent, figures, doomed = rig.start_agent("only"), {}, []

    def churn(seconds):
        nonlocal churned_s
        if seconds >= churned_s + 0.1:
            churned_s += 0.1
            doomed.extend(fresh := [schedule_command(now_ms() + 60_000) for _ in range(rate // 40)])
            ripe, doomed[: -rate // 2] = doomed[: -rate // 2], []
            rig.produce([*fresh, *({"type": "cancel", "task_id": each["task_id"]} for each in ripe)])
        return seconds >= minutes * 60 / parts

    for part in range(1, parts + 1):
        churned_s = 0.0
        found = spread(steady(rig, rate, churn))
        found |= {"memory, MiB": resident_mib(agent), "state folder, MiB": rig.folder_bytes("only") / 2**20}
        found |= {"rows": rig.rows(), "Kafka, MiB": rig.kafka_bytes() / 2**20}
        figures |= {f"to minute {minutes * part / parts:g}: {name}": value for name, value in found.items()}
    return figures


SCENARIOS = (plain, with_serials, medium_payloads, many_partitions, many_tenants, two_agents, large_table, soak)

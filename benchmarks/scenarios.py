"""Each scenario returns its figures by name, with the unit last."""

import random
import statistics
import subprocess
import sys
import threading
import time

from benchmarks.rig import DAY_MS, PARTITIONS, after_intake_ms, now_ms, resident_mib, schedule_command, spread, steady
from dueline import TaskScheduler


def client_intake(rig, count=100_000):
    rig.start_agent()
    rig.await_applied()
    started = time.perf_counter()
    replies = rig.client.submit(schedule_command(now_ms() + DAY_MS) for _ in range(count))
    rate = count / (time.perf_counter() - started)
    assert all(replies)
    return {"commands/s": rate}


def first_call(rig, count=9):
    """In a fresh interpreter that has imported dueline: making a client, and its first `schedule` with the reply."""
    figures = {}
    for partitions in (PARTITIONS, 64):
        each = rig.another(partitions)
        agent = each.start_agent()
        each.await_applied()
        where = each.settings.brokers, each.settings.namespace
        for kind in ("Client", "AsyncClient"):
            command = [sys.executable, "-m", "benchmarks.first_call", kind, *where]
            times_ms = [float(subprocess.check_output(command)) for _ in range(count)]
            figures[f"{kind}, {partitions} partitions: median, ms"] = statistics.median(times_ms)
            figures[f"{kind}, {partitions} partitions: worst, ms"] = max(times_ms)
        agent.kill()
    return figures


def lateness(rig):
    """Of tasks that were scheduled beforehand."""
    rig.start_agent()
    figures = {}
    for rate in (200, 10_000):
        arrivals, first_ms = rig.arrivals(), after_intake_ms(10 * rate)
        rig.produce(schedule_command(first_ms + number * 1000 / rate) for number in range(10 * rate))
        rig.await_applied()
        assert now_ms() < first_ms, "intake ran into the firing"
        figures |= {f"{rate:,}/s: {name}": ms for name, ms in spread(arrivals.await_all(10 * rate)).items()}
    return figures


def lateness_beside_intake(rig):
    """As many tasks are being submitted as fall due."""
    rig.start_agent()
    rig.await_applied()
    return {
        f"{rate:,}/s: {name}": ms
        for rate in (200, 10_000)
        for name, ms in spread(steady(rig, rate, lambda seconds: seconds >= 10)).items()
    }


def memory(rig, count=1_000_000):
    agent = rig.start_agent()
    arrivals = rig.arrivals()
    due_ms = after_intake_ms(count)
    figures = {}
    for quarter in range(1, 5):
        rig.send(count // 4, due_ms)
        rig.await_applied()
        figures[f"{count * quarter // 4:,} waiting, MiB"] = resident_mib(agent)
    assert now_ms() < due_ms, "intake ran into the burst"

    samples, done = [], threading.Event()

    def sample():
        while not done.wait(0.1):
            samples.append((len(arrivals.lateness_ms), resident_mib(agent)))

    threading.Thread(target=sample, daemon=True).start()
    lateness_ms = arrivals.await_all(count)
    done.set()
    figures["all due, peak in the first half, MiB"] = max(mib for read, mib in samples if read < count // 2)
    figures["all due, peak in the second half, MiB"] = max(mib for read, mib in samples if read >= count // 2)
    figures["all due, tasks/s"] = count / max(lateness_ms) * 1000
    return figures


def _calls_ms(count):
    """Half are schedules, a fifth reschedules, a tenth cancels and a fifth polls, as time moves on."""
    chance, scheduler = random.Random(count), TaskScheduler()
    calls = []
    for now in range(count):
        draw, earlier, later = chance.random(), f"task-{chance.randint(0, now)}", now + chance.randrange(count)
        if draw < 0.5:
            calls.append((scheduler.schedule, (f"task-{now}", chance.randrange(10), later)))
        elif draw < 0.7:
            calls.append((scheduler.reschedule, (earlier, later)))
        elif draw < 0.8:
            calls.append((scheduler.cancel, (earlier,)))
        else:
            calls.append((scheduler.poll, (now, 5)))
    started = time.perf_counter()
    for method, arguments in calls:
        method(*arguments)
    return (time.perf_counter() - started) * 1000


def in_memory(_rig):
    small_ms, large_ms = _calls_ms(10_000), _calls_ms(100_000)
    return {"10,000 calls, ms": small_ms, "100,000 calls, ms": large_ms, "ratio": large_ms / small_ms}


SCENARIOS = (client_intake, first_call, lateness, lateness_beside_intake, memory, in_memory)

"""Each scenario returns its figures by name, with the unit last."""

import random
import threading
import time

from benchmarks.rig import Arrivals, now_ms, resident_mib, schedule_command, spread
from dueline import TaskScheduler

DAY_MS = 86_400_000


def warm_up(rig):
    """Lets the broker's JIT compile the paths that are measured."""
    rig.start_agent()
    arrivals = Arrivals(rig.open_consumer())
    rig.send(100_000, now_ms())
    arrivals.await_all(100_000)


def intake(rig, count=300_000):
    rig.start_agent()
    rig.await_applied()
    started = time.perf_counter()
    rig.send(count, now_ms() + DAY_MS)
    rig.await_applied()
    plain = count / (time.perf_counter() - started)

    started = time.perf_counter()
    replies = rig.client.submit(schedule_command(now_ms() + DAY_MS) for _ in range(count // 3))
    answered = len(replies) / (time.perf_counter() - started)
    assert all(replies)
    return {"plain producer, commands/s": plain, "Client.submit with replies, commands/s": answered}


def burst(rig, count=200_000):
    rig.start_agent()
    arrivals = Arrivals(rig.open_consumer())
    due_ms = now_ms() + 20_000
    rig.send(count, due_ms)
    rig.await_applied()
    assert now_ms() < due_ms, "intake ran into the burst"
    lateness_ms = arrivals.await_all(count)
    return {"tasks/s": count / max(lateness_ms) * 1000, "first task, ms": min(lateness_ms)}


def _steady(rig, rate, seconds, midway=None):
    """Schedules `rate` tasks a second, each due 2 s later, while it reads those that fall due."""
    arrivals = Arrivals(rig.open_consumer())
    rig.await_applied()
    started, sent = time.monotonic(), 0
    while sent < rate * seconds:
        owed = min(int((time.monotonic() - started) * rate), rate * seconds) - sent
        rig.send(owed, now_ms() + 2_000)
        sent += owed
        arrivals.read(0.002)
        if midway and sent > rate * seconds // 3:
            midway()
            midway = None
    return arrivals.await_all(sent)


def lateness(rig):
    rig.start_agent()
    return spread(_steady(rig, rate=10_000, seconds=20))


def lateness_preloaded(rig, seconds=10):
    rig.start_agent()
    arrivals = Arrivals(rig.open_consumer())
    first_ms = now_ms() + 10_000
    for after_ms in range(seconds * 1_000):
        rig.send(10, first_ms + after_ms)
    rig.await_applied()
    assert now_ms() < first_ms, "intake ran into the firing"
    return spread(arrivals.await_all(seconds * 10_000))


def failover(rig):
    agents = [rig.start_agent() for _ in range(3)]
    return {"worst lateness, s": max(_steady(rig, rate=1_000, seconds=15, midway=agents[0].kill)) / 1000}


def memory(rig, count=1_000_000):
    agent = rig.start_agent()
    arrivals = Arrivals(rig.open_consumer())
    due_ms = now_ms() + 70_000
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


SCENARIOS = (intake, burst, lateness, lateness_preloaded, memory, failover, in_memory)

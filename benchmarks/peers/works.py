"""What each system is asked to do. Each work returns its figures by name."""

import time

from benchmarks.peers.payloads import read_notes
from benchmarks.rig import DAY_MS, after_intake_ms, now_ms, spread
from tests.support.processes import eventually

INTAKE = "Intake, tasks/s"
BURST = "Due at one instant, to a consumer, tasks/s"
RUNS = "Acknowledged handler runs/s"
LATENESS = {"p50, ms": "Due time to a handler at 200 tasks/s: p50, ms", "p99, ms": "The same: p99, ms"}


def intake(system, count=200_000):
    count, started = int(count * system.share), time.perf_counter()
    system.submit([int(now_ms()) + DAY_MS] * count)
    return {INTAKE: count / (time.perf_counter() - started)}


def burst(system, count=200_000):
    consume, due_ms = system.open_consumer(), after_intake_ms(count)
    _submit_ahead(system, [due_ms] * count)
    consume(count)
    return {BURST: count / (now_ms() - due_ms) * 1000}


def runs(system, count=50_000):
    _warm_up(system)
    count, due_ms = int(count * system.share), after_intake_ms(count)
    _submit_ahead(system, [due_ms] * count)
    _await_runs(system, count + 1)
    return {RUNS: count / (now_ms() - due_ms) * 1000}


def lateness(system, count=2_000):
    _warm_up(system)
    first_ms = after_intake_ms(count, rate=500)
    _submit_ahead(system, range(first_ms, first_ms + 5 * count, 5))
    figures = spread(_await_runs(system, count + 1)[1:])
    return {name: figures[figure] for figure, name in LATENESS.items()}


def _warm_up(system):
    system.start_worker()
    system.submit([int(now_ms())])
    _await_runs(system, 1)


def _submit_ahead(system, due_times):
    system.submit(due_times)
    assert now_ms() < due_times[0], "intake ran into the firing"


def _await_runs(system, count):
    eventually(lambda: system.has_acknowledged(count) and len(read_notes()) >= count, 180, f"{system.name}'s runs")
    notes = read_notes()
    assert len(notes) == count, "a task ran twice"
    return notes


NEEDS = {intake: "submit", burst: "open_consumer", runs: "start_worker", lateness: "start_worker"}

"""One agent and one worker with its default settings."""

import time

from msgspec import Struct, json

from benchmarks.rig import now_ms, resident_mib, spread


class _Event(Struct):
    state: str
    at: int
    result: float | None = None


def _target(handler):
    return {"target": {"type": "handler", "name": handler}}


def _successes(rig, count):
    """The events that acknowledge `count` runs, after the one with which the worker was warmed up."""
    consumer, decode, events = rig.open_consumer(rig.settings.names.events), json.Decoder(list[_Event]).decode, []
    while len(events) <= count:
        message = consumer.poll(60)
        assert message is not None, f"only {len(events)} of {count} runs succeeded"
        events += [event for event in decode(message.value()) if event.state == "succeeded"]
    assert len(events) == count + 1
    return sorted(events, key=lambda event: event.at)[1:]


def runs(rig, count=50_000):
    rig.start_agent()
    rig.start_worker()
    due_ms = now_ms() + 6_000
    rig.send(count, due_ms, **_target("empty"))
    rig.await_applied()
    assert now_ms() < due_ms, "intake ran into the burst"
    _successes(rig, count)
    return {"acknowledged runs/s": count / (now_ms() - due_ms) * 1000}


def handler_lateness(rig, rate=200, seconds=10):
    rig.start_agent()
    rig.start_worker()
    first_ms = now_ms() + 2_000
    for number in range(rate * seconds):
        rig.send(1, first_ms + number * 1000 / rate, **_target("lateness_ms"))
    rig.await_applied()
    return spread([event.result for event in _successes(rig, rate * seconds)])


def fairness(rig):
    rig.start_agent()
    rig.start_worker()
    rig.send(50_000, now_ms(), tenant="big", **_target("slow"))
    rig.await_applied()
    return {
        "another tenant's task, worst of 10, ms": max(rig.run("lateness_ms").result for _ in range(10)),
        "an urgent task, worst of 10, ms": max(
            rig.run("lateness_ms", tenant="big", priority=1).result for _ in range(10)
        ),
    }


def backlog_memory(rig):
    agent, worker = rig.start_agent(), rig.start_worker()
    figures = {}
    for count in (500_000, 1_000_000):
        rig.send(500_000, now_ms(), **_target("slow"))
        rig.await_applied()
        time.sleep(2)
        figures[f"agent with {count:,} due, MiB"] = resident_mib(agent)
        figures[f"worker with {count:,} due, MiB"] = resident_mib(worker)
    return figures


SCENARIOS = (runs, handler_lateness, fairness, backlog_memory)

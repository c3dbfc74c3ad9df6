"""One agent and one worker with its default settings."""

import time

from msgspec import Struct, json

from benchmarks.rig import after_intake_ms, now_ms, resident_mib, schedule_command, spread


class _Event(Struct):
    state: str
    result: float | None = None


def _target(handler):
    return {"target": {"type": "handler", "name": handler}}


def _results(consumer, count):
    decode, results = json.Decoder(list[_Event]).decode, []
    while len(results) < count:
        message = consumer.poll(60)
        assert message is not None, f"only {len(results)} of {count} runs succeeded"
        results += [event.result for event in decode(message.value()) if event.state == "succeeded"]
    assert len(results) == count, "a task ran twice"
    return results


def handler_lateness(rig, rate=2_000, seconds=10):
    """The worker is idle until the first task is due."""
    rig.start_agent()
    rig.start_worker()
    events, first_ms = rig.open_consumer(rig.settings.names.events), after_intake_ms(rate * seconds)
    rig.produce(
        schedule_command(first_ms + number * 1000 / rate, **_target("lateness_ms")) for number in range(rate * seconds)
    )
    rig.await_applied()
    assert now_ms() < first_ms, "intake ran into the firing"
    return spread(_results(events, rate * seconds))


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


SCENARIOS = (handler_lateness, fairness, backlog_memory)

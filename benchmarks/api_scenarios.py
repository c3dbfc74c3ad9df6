"""The gateway, and history in each of its stores."""

import asyncio
import contextlib
import os
import re
import statistics
import time
from dataclasses import replace
from random import Random

from msgspec import json

from benchmarks.rig import DAY_MS, after_intake_ms, now_ms, schedule_command
from dueline_agents.gateway.http.queries import cursor_of
from dueline_agents.history.model.batch import Batch
from dueline_agents.history.model.rows import RecordPosition, TaskFilter
from dueline_agents.history.store import History
from tests.support.api import Api
from tests.support.databases import Cassandra, Postgres
from tests.support.processes import eventually


def start_gateway(rig, *flags):
    gateway = rig.serve("gateway", rig.command("gateway", "--no-keys", "--port", 0, *flags)).await_log("Listening")
    return int(re.search(r"port (\d+)", gateway.log)[1])


async def _post_for(seconds, port, path, new_body, status, connections):
    """Requests a second. Each connection sends its next as soon as it has the answer."""

    async def post():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        count = 0
        while time.perf_counter() < started + seconds:
            body = json.encode(new_body())
            writer.write(
                b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (path, len(body), body)
            )
            head = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            assert (int(head[9:12]), b'"ok":false' in answer) == (status, False), answer[:300]
            count += 1
        writer.close()
        return count

    started = time.perf_counter()
    return sum(await asyncio.gather(*(post() for _ in range(connections)))) / (time.perf_counter() - started)


def http(rig, seconds=10):
    def one():
        return schedule_command(now_ms() + DAY_MS)

    rig.start_agent()
    rig.await_applied()
    port = start_gateway(rig, "--database", f"sqlite:///{rig.folder}/history.db")
    single = asyncio.run(_post_for(seconds, port, b"/v1/tasks", one, 201, connections=256))
    batches = asyncio.run(
        _post_for(seconds, port, b"/v1/batch", lambda: [one() for _ in range(1_000)], 200, connections=4)
    )
    return {"POST /v1/tasks, requests/s": single, "POST /v1/batch, tasks/s": 1_000 * batches}


def history_in(rig, store):
    stores = {"database": f"sqlite:///{rig.folder}/history.db"}
    if store == "postgresql":
        stores["database"] = rig.enter_context(Postgres()).new_url()
    elif store == "cassandra":
        stores["attempts_database"] = rig.enter_context(Cassandra()).new_url()
    history = rig.enter_context(contextlib.closing(History(replace(rig.settings, **stores))))
    history.group_suffix()
    return history, [each for name, url in stores.items() for each in (f"--{name.replace('_', '-')}", url)]


def _seconds_to_catch_up(rig, store, servers):
    """On the events that the topic has, from the first row to the last. Nothing else runs meanwhile."""
    lasts = rig.last_on_each_partition()
    for server in servers:
        server.stop()
    history, flags = history_in(rig, store)
    rig.serve("history", rig.command("history", *flags)).await_log("Keeping history")
    eventually(lambda: history.tasks(TaskFilter(), None, 1).items)
    started = time.perf_counter()
    eventually(lambda: all(history.task("default", task_id) for task_id in lasts), 600)
    return time.perf_counter() - started


def history_events(rig, store, count=150_000):
    """Each task has two events, too far apart to share a write."""
    agent, arrivals = rig.start_agent(), rig.arrivals()
    rig.send(count, after_intake_ms(count))
    arrivals.await_all(count)
    return {"events/s": 2 * count / _seconds_to_catch_up(rig, store, [agent])}


def history_attempts(rig, store, count=100_000):
    """How fast one agent and one worker take and run tasks, and then how fast history stores the same ones."""
    agent, worker = rig.start_agent(), rig.start_worker("--concurrency", 256)
    started = time.perf_counter()
    rig.send(count, now_ms(), target={"type": "handler", "name": "empty"})
    rig.await_applied()
    rig.run("empty", priority=-1)
    run_s, store_s = time.perf_counter() - started, _seconds_to_catch_up(rig, store, [worker, agent])
    return {"tasks run/s": count / run_s, "tasks stored/s": count / store_s, "ratio": run_s / store_s}


def fill(history, count, make, sequel=lambda event: None):
    """`sequel` may give a second event for each."""
    for start in range(0, count, 20_000):
        batch = Batch()
        events = [make(number) for number in range(start, start + 20_000)]
        events += filter(None, [sequel(each) for each in events])
        batch.add_events(json.encode(events), RecordPosition(0, start, int(now_ms())))
        history.write(batch)


def pages(rig, store, count=1_000_000):
    """The median of five requests, at the start and in the middle of each list, for a page of 100."""
    chance, first_ms = Random(1), int(now_ms()) - count * 1_000
    shared = {
        "tenant": "default",
        "priority": 0,
        "revision": 1,
        "queue": "default",
        "at": first_ms,
        "execute_at": first_ms,
    }

    def task(number):
        queue, state = chance.choice((("mail", "succeeded"), ("default", "pending")))
        fields = {"task_id": os.urandom(16).hex(), "queue": queue, "state": "failed" if number % 5_000 == 0 else state}
        return (
            shared
            | fields
            | {"type": "scheduled", "run_id": "r", "target": {"type": "handler", "name": f"h{number % 20}"}}
        )

    def attempt(number):
        fields = {
            "run_id": f"r-{number}",
            "started_at": first_ms + 1_000 * number,
            "logs": "x" * 100,
            "of_schedule": True,
        }
        return shared | fields | {"type": "finished", "task_id": "often", "state": "succeeded", "outcome": "succeeded"}

    history, flags = history_in(rig, store)
    fill(history, count, attempt)
    lists = {"/v1/tasks/often/executions?": (first_ms + 500 * count, "", 0), "/v1/tasks/often/runs?": (first_ms, "r-5")}
    if store != "cassandra":
        fill(history, count, task)
        filters = (
            "",
            "state=failed",
            "queue=mail",
            "handler=h7",
            "prefix=ab",
            "tenant=default&prefix=ab",
            "state=pending&queue=mail",
        )
        lists |= {
            f"/v1/tasks?{each}&": ("default", "8", "") for each in (*filters, "state=failed&queue=mail&handler=h0")
        }
    api = rig.enter_context(Api(f"http://127.0.0.1:{start_gateway(rig, *flags)}"))

    def median_ms(url):
        return statistics.median(api.get(url).raise_for_status().elapsed.total_seconds() * 1000 for _ in range(5))

    times = {url: max(median_ms(url), median_ms(f"{url}cursor={cursor_of(middle)}")) for url, middle in lists.items()}
    return {f"{url.rstrip('&?')}, ms": each for url, each in times.items()}


def on_store(scenario, store):
    def run(rig):
        return scenario(rig, store)

    run.__name__ = f"{scenario.__name__}_{store}"
    return run


SCENARIOS = (
    http,
    *(on_store(history_events, store) for store in ("sqlite", "postgresql")),
    *(on_store(history_attempts, store) for store in ("postgresql", "cassandra")),
    *(on_store(pages, store) for store in ("sqlite", "postgresql", "cassandra")),
)

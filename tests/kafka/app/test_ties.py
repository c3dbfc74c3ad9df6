"""Limits, dependencies, failure handlers and debounce across real partitions, agents and workers."""

import itertools
import json
from pathlib import Path

from dueline import Retry
from tests.kafka.worker.runs import await_successes, target
from tests.support.api import Api, start_gateway
from tests.support.processes import eventually


def test_limits_hold_through_a_failover_and_a_resize(stage):
    Path("dueline.toml").write_text('resize_grace = "1s"')
    stage.init(2)
    victim, _ = (stage.start_agent(name, wait=False) for name in "ab")
    stage.await_owners(2)
    for _ in range(2):
        stage.start_worker()
    limits = [{"key": "hotel", "concurrency": 3}, {"key": "partner", "rate": 20, "per_ms": 1_000}]
    ids = stage.schedule_many(80, payload=0.05, limits=limits, **target("work"))
    eventually(lambda: stage.events("finished"), pause_s=0.3)
    victim.kill()
    assert stage.cli("scale", "--partitions", 3).returncode == 0
    await_successes(stage, ids)

    starts = sorted(each["at"] for each in stage.events("started"))
    for count, window_ms in ((20, 1_000), (2, 100)):
        assert min(last - first for first, last in zip(starts, starts[count:], strict=False)) >= window_ms
    ends = [(each["at"], -1) for kind in ("finished", "reaped") for each in stage.events(kind)]
    assert max(itertools.accumulate(step for _, step in sorted(ends + [(each, 1) for each in starts]))) <= 3


def test_a_graph_a_failure_handler_and_a_burst(stage):
    client = stage.init().client
    stage.start_agent()
    stage.start_worker()
    parts = {f"part-{number}": 60_000 + number for number in range(7)}
    client.schedule("sum", handler="sizes_of_results", after=parts)
    for task_id, size in parts.items():
        client.schedule(task_id, handler="large", payload=size)
    assert client.wait("sum", timeout=60).result == list(parts.values())

    once = {"retry": Retry(max_attempts=1), "on_failure": "alert"}
    client.schedule("crash", handler="crash", **once)
    client.wait("crash", timeout=60)
    client.schedule("slow", handler="work", payload=600, timeout=0.2, **once)

    def alerts():
        ends = (each for each in stage.events("finished") if each["task_id"].startswith("on-failure-"))
        return dict(each["result"] for each in ends if each["outcome"] == "succeeded")

    eventually(lambda: len(alerts()) == 2, pause_s=0.3)
    assert ("SIGKILL" in alerts()["crash"], "timed out" in alerts()["slow"]) == (True, True)

    burst = {"handler": "until_told", "on_conflict": "debounce"}
    client.schedule("index", **burst)
    eventually(lambda: client.get("index").state == "running")
    last = [client.schedule("index", **burst) for _ in range(3)][-1]
    (stage.folder / "go").touch()
    eventually(lambda: client.get("index").run_id == last.run_id)
    assert client.wait("index", timeout=60).state == "succeeded"
    assert sum((each["task_id"], each["outcome"]) == ("index", "succeeded") for each in stage.events("finished")) == 2


def test_the_command_line_and_http_say_what_a_task_waits_for(stage):
    stage.init().start_agent()
    api = Api(start_gateway(stage)[1])
    assert stage.cli("schedule", "first", "--limit", "a=b=1/h").returncode == 0
    stage.client.wait("first", timeout=60)
    for name in ("second", "third"):
        stage.cli("schedule", name, "--limit", "a=b=1/1h")
    stage.cli("schedule", "last", "--after", "first", "--after", "third")
    eventually(lambda: "a=b (1 in 3,600 s), with 1 of 2 waiting tasks ahead of it" in stage.cli("get", "third").stdout)
    eventually(lambda: "awaited      third\n" in stage.cli("get", "last").stdout)
    assert json.loads(stage.cli("get", "last", "--json").stdout)["waiting_for"] == "tasks"
    assert api.get("/v1/tasks/third").json()["place"]["ahead"] == 1
    cycle = [{"type": "schedule", "task_id": name, "after": [after]} for name, after in ["xy", "yx"]]
    refused = api.post("/v1/batch", json=cycle)
    assert (refused.status_code, "forms a cycle" in refused.text, stage.client.get("x")) == (400, True, None)

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import psutil

from dueline_agents.local.broker import LocalBroker, free_port
from tests.support.api import Api, exactly, new_key, path_of, start_gateway, start_history
from tests.support.processes import eventually, has_ended
from tests.support.stage import Stage

HOUR_MS = 3_600_000
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
SCHEMATHESIS = """
# It cannot know which cron expressions, zones and times are valid.
checks.positive_data_acceptance.enabled = false

# A batch refuses a wrong command in its reply, and not by its status.
[[operations]]
include-path = "/v1/batch"
checks.negative_data_rejection.enabled = false
"""


def problem(response):
    assert response.headers["content-type"].startswith("application/problem+json"), response.text
    return response.status_code, response.json()["code"]


def test_a_tasks_life_over_http(stage, monkeypatch):
    monkeypatch.setenv("DUELINE_KEEP_FINISHED", "1s")
    agent = stage.init(2).start_agent()
    start_history(stage)
    gateway, url = start_gateway(stage)
    api = stage.enter_context(Api(url))

    for task_id in ("größe 🙂", "100%25 ?#&+", " a ", "...", "pause"):
        body = b'{"task_id": %b, "execute_at": "2099-01-01T01:00:00+01:00", "payload": [1.10, 1e400]}'
        made = api.post("/v1/tasks", content=body % json.dumps(task_id).encode())
        assert (made.status_code, made.json()["execute_at"]) == (201, "2099-01-01T00:00:00.000Z")
        assert api.get(made.headers["location"]).content == made.content
        assert problem(api.create(task_id)) == (409, "already_exists")
        assert api.patch(path_of(task_id), json={"delay_ms": HOUR_MS, "priority": 3}).json()["priority"] == 3
        assert api.delete(path_of(task_id)).json()["task_id"] == task_id
    assert problem(api.delete(path_of(task_id))) in [(409, "already_finished"), (404, "not_found")]
    eventually(
        lambda: stage.client.get(task_id) is None and api.get(path_of(task_id)).json().get("state") == "canceled"
    )
    assert exactly(api.get(path_of(task_id)))["payload"] == [Decimal("1.10"), Decimal("1e400")]
    assert problem(api.get(path_of("nobody"))) == problem(api.get("/nothing")) == (404, "not_found")

    assert api.create("often", cron="@yearly", queue="mail").status_code == 201
    states = [api.post(path_of("often", f"/{verb}")).json()["state"] for verb in ("pause", "resume")]
    run_id = api.post(path_of("often", "/trigger")).json()["run_id"]
    eventually(
        lambda: [(run["run_id"], run["state"]) for run in api.items(path_of("often", "/runs"))] == [(run_id, "emitted")]
    )
    assert (states, api.post("/v1/queues/mail/pause").json()["paused"]) == (["paused", "pending"], True)
    api.create("held", queue="mail")
    mail = eventually(lambda: [each for each in api.items("/v1/queues") if each["depth"]])[0]
    assert (mail["queue"], mail["paused"], mail["added_per_second"] > 0, bool(mail["oldest_due_at"])) == (
        "mail",
        1,
        1,
        1,
    )

    late = api.post("/v1/tasks", json={"task_id": "often"}, headers={"Prefer": "respond-async"})
    assert (late.status_code, late.json()) == (202, {"task_id": "often"})
    assert eventually(lambda: api.items("/v1/rejected", task_id="often"))[0]["error"]["code"] == "already_exists"
    api.post("/v1/tasks", json={"task_id": "traced"}, headers={"traceparent": TRACE})
    stage.await_executions(1)
    assert stage.messages(stage.names.executions())[0].headers() == [("traceparent", TRACE.encode())]

    commands = [{"type": "schedule", "delay_ms": HOUR_MS}, {"type": "get", "task_id": "held", "command_id": "c"}, 7]
    commands += [{"type": kind, "task_id": "held"} for kind in ("start", "tick", "forwarded", "poll", "pause_queue")]
    new, shown, *wrong = api.post("/v1/batch", json=commands).json()
    assert (new["state"], shown["command_id"], shown["task"]["waiting_for"]) == ("pending", "c", "resume")
    assert [each["error"]["code"] for each in wrong] == ["invalid"] * 6

    assert api.create("a", priority="high").json()["field"] == "priority"
    assert api.get("/v1/tasks?limit=1001").json()["field"] == "limit"
    assert problem(api.get("/v1/tasks?cursor=x")) == problem(api.get("/v1/tasks?status=a")) == (400, "invalid")
    for body in (b'{"payload": "%b"}' % (b"x" * 300_000), b" " * 2_000_000, b'{"payload":' + b"[" * 500_000):
        assert problem(api.post("/v1/tasks", content=body)) == (413, "too_large")
    assert problem(api.post("/v1/batch", json=[{}] * 1_001)) == (413, "too_large")
    for foreign in ({"Origin": "https://other.test"}, {"Host": "rebound.test"}):
        assert problem(api.post("/v1/tasks", json={}, headers=foreign)) == (403, "forbidden")
    assert 'route="create_task",status="201"' in api.get("/metrics").text
    assert "/v1/tasks/{task_id}/executions" in api.get("/docs").text

    agent.stop()
    assert (api.create("unanswered").status_code, problem(api.get(path_of("held")))) == (202, (503, "unavailable"))
    assert [api.create("often").status_code, api.delete(path_of("nobody-yet")).status_code] == [202, 202]
    stage.start_agent()
    for task_id, codes in {"often": ["already_exists"] * 2, "nobody-yet": ["not_found"]}.items():
        eventually(
            lambda task_id=task_id, codes=codes: (
                [each["error"]["code"] for each in api.items("/v1/rejected", task_id=task_id)] == codes
            )
        )
    gateway.stop()


def test_keys_keep_tenants_apart_and_idempotency_keys_hold_across_gateways(stage):
    flags = ("--tenant acme", "--tenant evil", "--tenant acme --scope read", "--scope admin")
    keys = [new_key(*each.split()) for each in flags]
    stage.init(2).start_agent()
    start_history(stage)
    stage.start_worker()
    (gateway, url), (several, other_url) = start_gateway(stage), start_gateway(stage, "--processes", 2)
    acme, evil, reader, admin, nobody, twin = (
        stage.enter_context(Api(*each)) for each in [*((url, key) for key in (*keys, "wrong")), (other_url, keys[0])]
    )
    for task_id in ("a", "b"):
        acme.create(task_id, every_ms=200, target={"type": "handler", "name": "work"}, payload=0)
    acme.create("a")
    eventually(lambda: all(acme.items(each) for each in (path_of("a", "/executions"), "/v1/rejected")))

    lists = ["/v1/tasks", "/v1/rejected", path_of("a", "/executions"), path_of("a", "/runs")]
    changes = [
        ("DELETE", ""),
        ("PATCH", ""),
        *(("POST", f"/{verb}") for verb in ("pause", "resume", "trigger", "retry")),
    ]
    for method, suffix in [("GET", ""), *changes]:
        body = {"delay_ms": 1} if method == "PATCH" else {}
        assert problem(evil.request(method, path_of("a", suffix), json=body)) == (404, "not_found")
        assert problem(evil.request(method, path_of("a", suffix), json=body | {"tenant": "acme"})) == (403, "forbidden")
        assert problem(evil.request(method, path_of("a", suffix) + "?tenant=acme", json=body)) == (403, "forbidden")
        assert reader.request(method, path_of("a", suffix), json=body).status_code == (200 if method == "GET" else 403)
    for path in lists:
        cursor = acme.get(path, params={"limit": 1}).json()["next_cursor"]
        seen = evil.items(path) + evil.items(path, cursor=cursor)
        assert [each for each in seen if each.get("tenant") != "evil"] == [], "it may see only its own refusals"
        assert (evil.get(path, params={"tenant": "acme"}).status_code, nobody.get(path).status_code) == (403, 401)
        assert admin.items(path, tenant="acme")
    posing = b'[{"type":"get","task_id":"a","tenant":"evil","\\u0074enant":"acme"},{"type":"get","reply_to":"x"}]'
    assert [each["error"]["code"] for each in evil.post("/v1/batch", content=posing).json()] == ["forbidden", "invalid"]
    assert [
        each["ok"]
        for each in reader.post("/v1/batch", json=[{"type": kind, "task_id": "a"} for kind in ("get", "cancel")]).json()
    ] == [True, False]
    assert [each.get("/v1/queues").status_code for each in (acme, admin)] == [403, 200]
    assert acme.post("/v1/queues/default/pause").status_code == admin.create("c").status_code == 403

    def create(api, **fields):
        return api.post("/v1/tasks", json={"delay_ms": HOUR_MS, **fields}, headers={"Idempotency-Key": "order-7"})

    with ThreadPoolExecutor(6) as pool:
        for fields in ({}, {"task_id": "named"}):
            made = list(pool.map(lambda api, fields=fields: create(api, **fields), [acme, twin] * 3))
            assert len({(each.status_code, each.content) for each in made}) == 1
    twice = [
        each.post("/v1/batch", json=[{"type": "schedule"}] * 2, headers={"Idempotency-Key": "b"})
        for each in (acme, twin)
    ]
    assert len({answer["run_id"] for each in twice for answer in each.json()}) == 2
    assert problem(create(acme, priority=1)) == (409, "idempotency_conflict")
    assert create(evil).json()["task_id"] != create(acme).json()["task_id"]
    in_body = acme.post("/v1/tasks", json={"idempotency_key": "größe"})
    in_header = acme.post("/v1/tasks", json={}, headers={"Idempotency-Key": "größe".encode()})
    assert (in_header.json()["run_id"], in_header.headers["idempotent-replayed"]) == (in_body.json()["run_id"], "true")
    assert problem(acme.post("/v1/tasks", json={}, headers={"Idempotency-Key": b"gr\xf6\xdfe"})) == (400, "invalid")
    assert not [key for key in keys if key in gateway.log]
    children = psutil.Process(several.pid).children()
    several.kill()
    eventually(lambda: all(has_ended(each.pid) for each in children), 20)


def test_rates_are_shared_through_redis_and_limited_alone_without_it(stage, redis):
    def admitted(api, count):
        response = api.post("/v1/batch", json=[7] * count)
        assert response.status_code == 200 or (problem(response), response.headers["retry-after"]) == (
            (429, "rate_limited"),
            "1",
        )
        return response.status_code == 200

    refused = stage.cli("gateway", "--no-keys", "--port", 0, "--redis", "redis://:open/sesame@127.0.0.1")
    assert ("redis must be" in refused.stderr, "sesame" in refused.stderr) == (True, False)
    key, other = new_key("--rate", 100), new_key("--rate", 100)
    stage.init(1)
    (gateway, url), (_, second_url) = (start_gateway(stage, "--redis", redis.url) for _ in range(2))
    first, second, unrelated = (
        stage.enter_context(Api(*each)) for each in [(url, key), (second_url, key), (url, other)]
    )
    assert not admitted(first, 101)
    eventually(lambda: admitted(first, 100) and not admitted(second, 100), 20)
    assert admitted(unrelated, 100)
    with redis.down():
        eventually(lambda: admitted(first, 100) and admitted(second, 100) and not admitted(first, 100), 20)
    assert "Redis does not answer" in gateway.log


def test_with_history_down_live_tasks_work_and_with_kafka_down_nothing_succeeds(tmp_path, open_tab):
    with LocalBroker(tmp_path / "kafka") as broker, Stage(broker.address, tmp_path) as stage:
        stage.init(1).start_agent()
        gateway, url = start_gateway(stage, "--database", f"postgresql://me:open-sesame@127.0.0.1:{free_port()}/none")
        api = stage.enter_context(Api(url))
        done = [api.create("a", delay_ms=HOUR_MS), api.get(path_of("a")), api.delete(path_of("a")), api.get("/readyz")]
        assert [each.status_code for each in done] == [201, 200, 200, 200]
        assert problem(api.get("/v1/tasks")) == problem(api.get(path_of("unknown"))) == (503, "unavailable")
        tab = open_tab(start_gateway(stage)[1])  # Only a gateway's first request after the stop is in doubt.
        tab.open("/new")
        tab.press("Create")
        tab.sees("Created.")
        tab.open("/new")
        tab.fill(task_id="typed")
        broker.stop(grace_s=0)
        hasty = api.post("/v1/tasks", json={}, headers={"Prefer": "respond-async"})
        assert [problem(hasty), problem(api.create("b"))] == [(503, "outcome_unknown"), (503, "unavailable")]
        assert [api.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
        assert "sesame" not in gateway.log
        tab.press("Create")
        tab.sees("Kafka did not confirm it, so it may or may not take effect", "#refusal")
        assert tab.page.input_value("[name=task_id]") == "typed"


def test_schemathesis_finds_no_failure_and_no_departure_from_the_document(stage):
    """No runner is started, so the targets that it makes up are never called."""
    key = new_key("--scope", "admin", "--scope", "write", "--rate", 1_000_000)
    stage.init(1).start_agent()
    start_history(stage)
    _, url = start_gateway(stage)
    for task_id in ("0", "00"):  # The ids that it tries most.
        stage.client.schedule(task_id, cron="@yearly")
    Path("schemathesis.toml").write_text(SCHEMATHESIS)
    options = ["--max-examples", "15", "--seed", "1", "--phases", "coverage,fuzzing"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json", *options]
    ended = subprocess.run([*command, "--header", f"Authorization: Bearer {key}"], capture_output=True, text=True)
    assert ended.returncode == 0, "\n".join(line[:300] for line in ended.stdout.splitlines())

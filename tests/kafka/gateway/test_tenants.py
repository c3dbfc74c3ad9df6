"""Tenants on one gateway, over HTTP and in real Chromium. The tests share one system, and use ids of their own."""

import contextlib
import json
import select
import socket
import sqlite3
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from dueline import Webhook
from dueline_agents.gateway.http.concurrency import LARGE_CONCURRENCY
from tests.support import isolate
from tests.support.api import Api, new_key, path_of, start_gateway, start_history
from tests.support.browser import Tab, chromium
from tests.support.processes import DUELINE, eventually, write_script
from tests.support.receiver import Receiver
from tests.support.stage import Stage

HOUR_MS = 3_600_000
NUMBERS = ("120.50", "12345678901234567.89", "123456789012345678901234567890")
KEYS = {
    "acme": "--tenant acme",
    "globex": "--tenant globex",
    "admin": "--tenant acme --scope admin --scope write",
    "slow": "--tenant acme --rate 1",
}


@pytest.fixture(scope="module")
def system(brokers, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    with Stage(brokers, folder) as stage:
        with pytest.MonkeyPatch.context() as monkeypatch:
            isolate(monkeypatch, folder)
            write_script("copy", "cat")
            stage.init(1).start_agent(wait=False)
            start_history(stage)
            stage.serve([*DUELINE, "runner", *stage.flags, "--allow-host", "127.0.0.1", "--scripts-dir", "scripts"])
            open_url = start_gateway(stage)[1]
            keys = {name: new_key(*flags.split()) for name, flags in KEYS.items()}
            url = start_gateway(stage)[1]
        stage.settle()
        apis = {name: stage.enter_context(Api(url, key)) for name, key in keys.items()}
        yield SimpleNamespace(stage=stage, client=stage.client, url=url, open_url=open_url, keys=keys, **apis)
        assert not [agent.log for agent in stage.agents if "\nTraceback" in agent.log]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab_of(system, browser):
    """Opens a browser of its own that has signed in with the named key."""
    tabs = []

    def signed_in(name):
        tabs.append(tab := Tab(browser, system.url))
        tab.open("/new")
        tab.fill(key=system.keys[name])
        tab.press("Sign in")
        tab.sees("New task")
        return tab

    yield signed_in
    for tab in tabs:
        tab.page.context.close()
    assert [mishap for tab in tabs for mishap in tab.mishaps] == []


def test_a_gateway_is_open_only_if_it_is_asked_to_be(system):
    def refusal(*flags):
        gateway = system.stage.serve([*DUELINE, "gateway", "--port", 0, *system.stage.flags, *flags])
        assert gateway.await_exit(30) != 0
        return gateway.log

    assert "the gateway has no keys" in refusal()
    assert "only on loopback" in refusal("--no-keys", "--host", "0.0.0.0")
    new_key()
    assert "file has keys" in refusal("--no-keys")


def test_an_open_gateway_refuses_a_revoked_key_and_its_session(system, tab_of):
    with Api(system.open_url) as nobody, Api(system.open_url, system.keys["acme"]) as revoked:
        assert [each.get("/v1/queues").status_code for each in (nobody, revoked)] == [200, 401]
    tab = tab_of("acme")  # A browser sends its cookie to every port.
    assert tab.open(f"{system.open_url}/tasks") == 401
    tab.press("Sign out")
    tab.sees("Queues")


def test_a_tab_does_nothing_for_a_tenant_that_signs_in_in_another(system, tab_of):
    for api in (system.acme, system.globex):
        api.create("twin", delay_ms=HOUR_MS)
        api.create("flop", target={"type": "script", "name": "absent"})
        eventually(lambda api=api: api.items("/v1/tasks", state="failed", prefix="flop"))
    other = tab_of("acme")
    task, form, failed, *watching = tabs = [other.beside() for _ in range(5)]
    for tab, path in zip(tabs, ("/tasks/twin", "/new", "/tasks?state=failed", "/tasks/twin", "/tasks"), strict=True):
        tab.open(path)
        if tab is not form:
            tab.press("Live")  # As a tab in the background does, it misses the moment in which nobody is signed in.
    form.fill(task_id="letter", payload='"for acme alone"')
    other.press("Sign out")
    other.fill(key=system.keys["globex"])
    other.press("Sign in")
    other.sees("Tenant globex", "footer")

    for tab in watching:
        tab.press("Live")
    for tab, button in [(task, "Cancel"), (form, "Create"), (form, "Create"), (failed, "Retry all…")]:
        with tab.page.expect_navigation() as answer:
            tab.press(button)
        assert answer.value.status == 403, button
    for tab in watching:
        tab.sees("is for the tenant globex, and not for acme", "#offline")
    assert [system.client.get("twin", tenant=each).state for each in ("acme", "globex")] == ["pending"] * 2
    assert system.client.get("letter", tenant="globex") is None
    assert other.open("/new?tenant=acme") == 403


def test_a_page_of_all_tenants_does_not_turn_into_one_tenants(system, tab_of):
    tab = tab_of("admin")
    tab.open("/tasks")
    tab.page.request.post("/sign-in", form={"key": system.keys["globex"]})
    tab.sees("Another key has signed in", "#offline")


def test_a_tab_leaves_a_later_task_with_its_id_alone(system, tab_of):
    system.acme.create("reused", delay_ms=HOUR_MS, payload="first")
    canceling = tab_of("acme")
    moving = canceling.beside()
    for tab in (canceling, moving):
        tab.open("/tasks/reused")
    later = system.acme.create("reused", delay_ms=HOUR_MS, payload="second", on_conflict="replace").json()
    canceling.sees("another has its id", "#offline")
    canceling.sees("first", ".payload")
    canceling.press("Cancel")
    moving.page.click("#reschedule summary")
    moving.fill(delay="1s")
    moving.press("Move it")
    for tab in (canceling, moving):
        tab.sees("another has the id", "main [role=alert]")
    assert system.acme.get(path_of("reused")).json() == later


def test_a_link_leads_everyone_to_the_same_tenants_task(system, tab_of):
    for api in (system.acme, system.globex):
        api.create("sched", cron="@yearly")
    user, admin = tab_of("globex"), tab_of("admin")
    user.lists("/schedules?prefix=sched", ["sched"])
    links = [user.page.get_attribute("tbody a.id", "href")]
    for path in ("/", "/tasks?prefix=s", "/schedules", "/failures", "/refused", "/new", "/tasks/sched"):
        user.open(path)
        addresses = user.page.eval_on_selector_all("a[href^='/']", "all => all.map(a => a.getAttribute('href'))")
        assert [each for each in addresses if "tenant=globex" not in each] == ["/docs"], path
    for link in (*links, user.page.url):
        admin.open(link)
        admin.sees("globex", "h1")
    admin.open("/tasks/sched")
    admin.sees("acme", "h1")
    admin.follow("Overview")
    admin.sees("Tenant acme", "#tenant")
    admin.follow("Show all tenants")
    expect(admin.page).to_have_url("/")


def test_a_change_over_http_can_name_its_run(system):
    api = system.acme
    run_id = api.create("named", cron="@yearly").json()["run_id"]
    changes = [("POST", "/pause"), ("POST", "/resume"), ("POST", "/trigger"), ("POST", "/retry"), ("PATCH", "")]
    for method, suffix in [*changes, ("DELETE", "")]:
        path, body = path_of("named", suffix), {"delay_ms": HOUR_MS} if method == "PATCH" else {}
        assert api.request(method, path, json=body, params={"run_id": "other"}).status_code == 404
        assert api.request(method, path, json=body | {"run_id": "other"}).status_code == 404
        status = api.request(method, path, json=body, params={"run_id": run_id}).status_code
        assert status == (400 if suffix == "/retry" else 200)
    [answer] = api.post("/v1/batch", json=[{"type": "cancel", "task_id": "named", "run_id": "other"}]).json()
    assert answer["error"]["code"] == "not_found"


def test_the_answer_to_a_repeat_says_that_it_is_one(system):
    def post(path, key, body):
        return system.acme.post(path, json=body, headers={"Idempotency-Key": key})

    task = {"task_id": "once", "delay_ms": HOUR_MS}
    answers = [post("/v1/tasks", key, task) for key in "aabb"]
    said = [(each.status_code, each.headers.get("idempotent-replayed")) for each in answers]
    assert said == [(201, None), (201, "true"), (409, None), (409, "true")]
    batches = [post("/v1/batch", "c", [{"type": "schedule"}] * count).json() for count in (1, 2)]
    assert [[each.get("repeated") for each in batch] for batch in batches] == [[None], [True, None]]
    forms = [system.acme.post("/new", data={"once": "d"}, follow_redirects=True).text for _ in range(2)]
    assert ["nothing was changed" in each for each in forms] == [False, True]

    document = system.acme.get("/openapi.json").json()
    responses = document["paths"]["/v1/tasks"]["post"]["responses"]
    assert all("Idempotent-Replayed" in responses[status]["headers"] for status in ("201", "409"))
    assert "repeated" in document["components"]["schemas"]["Answer"]["properties"]


@pytest.mark.parametrize("number", NUMBERS)
def test_a_number_keeps_every_digit(system, tab_of, number):
    api, name, tab = system.acme, f"n{len(number)}", tab_of("acme")
    with Receiver() as receiver:
        tab.fill(task_id=f"{name}-form", payload=number, target="webhook", url=receiver.url)
        tab.press("Create")
        tab.sees(number, ".payload pre")
        assert eventually(lambda: receiver.requests)[0].body == number.encode()

    fields = (
        f'"task_id": "{name}", "payload": {number}, "queue": "by-hand", "target": {{"type": "handler", "name": "a"}}'
    )
    texts = [api.post("/v1/tasks", content=f"{{{fields}}}").text]
    texts.append(
        api.post(
            "/v1/batch", content=f'[{{"type": "schedule", {fields}}}, {{"type": "get", "task_id": "{name}"}}]'
        ).text
    )
    assert [f'"payload":{number}' in each for each in texts] == [True, True]
    assert number in eventually(lambda: api.items("/v1/rejected", task_id=name))[0]["command"]

    script = f'{{"task_id": "{name}-script", "payload": {number}, "target": {{"type": "script", "name": "copy"}}}}'
    api.post("/v1/tasks", content=script)
    assert system.client.wait(f"{name}-script", tenant="acme", timeout=60).result["output"] == number

    finish_by_hand(system, name, result=number)
    eventually(lambda: f'"result":{number}' in api.get(path_of(name, "/executions")).text, 30)
    assert f'"result":{number}' in api.get(path_of(name)).text
    tab.open(f"/tasks/{name}")
    expect(tab.page.locator(".payload pre, .result pre")).to_have_text([number] * 2)


def finish_by_hand(system, task_id, result):
    """As a worker would, with the result's text as it is given."""
    run = {"task_id": task_id, "tenant": "acme", "run_id": system.client.get(task_id, tenant="acme").run_id}
    stage = system.stage
    stage.write([{"type": "start", "reply_to": task_id, **run}])
    stage.settle()
    [[granted]] = [
        json.loads(each.value()) for each in stage.messages(stage.names.replies) if each.key() == task_id.encode()
    ]
    finish = json.dumps({"type": "finish", "lease_token": granted["lease_token"], "outcome": "succeeded", **run})
    stage.producer.produce(stage.names.commands, f'{finish[:-1]},"result":{result}}}', task_id)
    assert stage.producer.flush(60) == 0


def test_a_secret_in_a_webhooks_path_is_shown_nowhere(system):
    def shown():
        paths = (*lists, "/v1/tasks", path_of("chat"), "/tasks", "/tasks/chat", "/failures", "/refused")
        return "".join(system.acme.get(path).raise_for_status().text for path in paths)

    lists = (path_of("chat", "/executions"), "/v1/rejected?task_id=chat")
    with Receiver() as receiver:
        hook = Webhook(f"{receiver.url}/echo/open-sesame-in-a-path")
        assert system.client.schedule("chat", tenant="acme", target=hook)
        assert not system.client.schedule("chat", tenant="acme", target=hook, cron="@yearly", end_at=1_000_000_000_000)
        eventually(
            lambda: "answered 400" in system.acme.get(lists[0]).text and "echo" in system.acme.get(lists[1]).text
        )
    assert ("/echo/***" in shown(), "sesame" in shown()) == (True, False)

    # The last release stored paths whole.
    [database] = system.stage.folder.glob("*-history.db")
    with contextlib.closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        for table, column in [("dueline_tasks", "definition"), ("dueline_rejections", "command")]:
            edit = f"UPDATE {table} SET {column} = replace({column}, '/***', '/open-sesame-in-a-path')"
            assert connection.execute(f"{edit} WHERE task_id = 'chat'").rowcount == 1
    assert "sesame" not in shown()


def test_a_page_of_large_rows_ends_early_and_the_list_goes_on(system):
    wrong = {"type": "wrong", "tenant": "large", "task_id": "a", "payload": "x" * 120_000}
    system.stage.write([wrong] * 120)
    eventually(lambda: len(system.admin.items("/v1/rejected", tenant="large", limit=1_000)) == 120)
    page = system.admin.get("/v1/rejected", params={"tenant": "large", "limit": 1_000}).json()
    assert len(page["items"]) < 120


def test_a_keys_stalled_batches_hold_up_only_its_own(system):
    def asks_for_the_body(client):
        return client.recv(12) == b"HTTP/1.1 100"

    def begin(stack, name):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(system.url).port), timeout=30))
        head = f"Authorization: Bearer {system.keys[name]}\r\nExpect: 100-continue\r\nContent-Length: 2"
        client.sendall(f"POST /v1/batch HTTP/1.1\r\n{head}\r\n\r\n".encode())
        return client

    with contextlib.ExitStack() as stack:
        stalled = [client for _ in range(LARGE_CONCURRENCY) if asks_for_the_body(client := begin(stack, "acme"))]
        waiting = begin(stack, "acme")
        assert system.globex.post("/v1/batch", json=[{"type": "get", "task_id": "a"}]).status_code == 200
        assert select.select([waiting], [], [], 0)[0] == []
        stalled[0].sendall(b"[]")
        assert asks_for_the_body(waiting)


def test_a_batch_that_cannot_be_read_counts_against_the_rate(system):
    eventually(lambda: system.slow.post("/v1/batch", content=b"[").status_code == 429, 10)

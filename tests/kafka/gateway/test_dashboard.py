"""Real Chromium on a running system."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import expect

from dueline import Limit, Retry
from tests.support.api import Api, System, new_key, start_gateway
from tests.support.processes import eventually
from tests.support.receiver import Receiver

HOSTILE_ID = "\"'><img src=x onerror=alert(1)> {{7*7}} `a` ?#%20&"
HOSTILE = "</pre></title><script>alert(2)</script><img src=x onerror=alert(3)>" + "w" * 300
ONCE = {"handler": "fail_until_mended", "retry": Retry(max_attempts=1)}


def test_every_page_shows_hostile_text_as_text_and_every_action_takes_effect(stage, open_tab):
    url = System(stage).url
    tab, client = open_tab(url), stage.client
    for path, text in {
        "/": "Tasks are on time",
        "/tasks": "No tasks yet",
        "/schedules": "No schedules yet",
        "/failures": "No failures",
        "/refused": "Nothing was refused",
    }.items():
        tab.open(path)
        tab.sees(text)

    stage.write([{"type": HOSTILE, "task_id": HOSTILE_ID}])
    tab.sees(HOSTILE, "tbody pre")  # With no reload.

    tab.follow("New task")
    tab.fill(task_id=HOSTILE_ID, when="at", at="2099-03-01T09:00", payload=HOSTILE)
    tab.fill(target="handler", handler="fail_until_mended", max_attempts="1")
    tab.press("Create")
    tab.sees("Payload", "#refusal")
    expect(tab.page.locator("[name=payload]")).to_have_value(HOSTILE)
    tab.fill(payload=f'"{HOSTILE}"')
    tab.press("Create")
    tab.sees("It waits for its time")
    assert client.get(HOSTILE_ID).execute_at == datetime(2099, 3, 1, tzinfo=UTC).timestamp() * 1000
    tab.sees("1 Mar 2099, 09:00:00", "#definition")

    tab.page.click("#reschedule summary")
    tab.fill(delay="soon")
    tab.press("Move it")
    tab.sees("Delay", "main [role=alert]")
    expect(tab.page.locator("[name=delay]")).to_have_value("soon")
    tab.fill(delay="5h30m")
    tab.press("Move it")
    tab.sees("in 5h", "#why")
    tab.press("Run now")
    tab.sees("waits for a worker", "#why")
    stage.start_worker()
    for part in ("#error", ".error pre", ".logs pre", ".payload pre"):
        tab.sees(HOSTILE[:99], part)
    Path("mended").touch()
    tab.press("Retry")
    tab.sees(HOSTILE, ".result pre")

    tab.follow("New task")
    tab.fill(task_id="nightly", when="cron", cron="30 2 * * *", timezone="Asia/Kolkata")
    tab.press("Create")
    expect(tab.page.locator("#next tbody tr").filter(has_text="02:30:00 IST").filter(has_text="06:00")).to_have_count(5)
    tab.press("Run now")
    tab.sees("emitted", "#runs")
    for verb, state in [("Pause", "paused"), ("Resume", "pending")]:
        tab.press(verb)
        tab.sees(state, "h1")
        assert client.get("nightly").state == state
    tab.lists("/schedules", ["nightly"])
    tab.sees("02:30:00 IST")

    phone = open_tab(url, viewport={"width": 360, "height": 700}, color_scheme="dark")
    texts = {"/": HOSTILE[:50], "/schedules": "nightly", "/new": "Create", "/handlers": "crash", "/workers": "slots"}
    for path in (*texts, "/tasks", "/failures", "/refused", f"/tasks/{quote(HOSTILE_ID)}"):
        assert phone.open(path) == 200
        phone.sees(texts.get(path, HOSTILE_ID))
        assert phone.page.locator("main img, main script").count() == 0
        assert phone.page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(phone.page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")

    tab.open("/tasks/nightly")
    tab.agrees = False
    tab.press("Cancel")
    assert client.get("nightly").state == "pending"
    tab.agrees = True
    tab.press("Cancel")
    tab.sees("canceled", "h1")

    client.schedule("endless", handler="until_told", lease=2)
    tab.open("/tasks/endless")
    tab.press("Stop")
    tab.sees("canceled", "h1")
    assert tab.open("/tasks/nobody") == tab.open("/nothing") == 404
    assert tab.open("/tasks?queue=a+b") == 400
    tab.sees("queue must be 1 to 64 ASCII letters")


def test_someone_on_call_sees_what_is_wrong_and_mends_it(stage, open_tab):
    system = System(stage)
    agent, gateway, url = system.agent, system.gateway, system.url
    stage.start_worker()
    tab, client = open_tab(url), stage.client
    failed = [f"pay-{number:02}" for number in range(60)]
    for task_id in (*failed, "other"):
        client.schedule(task_id, payload="no card", wait=False, **ONCE)
    stage.schedule_many(7, start_ms=600_000)
    stage.schedule_many(5, prefix="u", start_ms=7_200_000)

    tab.open("/")
    for tile in ("Started in 1h61", "Failed attempts61", "Due within an hour7", "Due within a day12"):
        tab.sees(tile, "#tiles")
    tab.sees("ValueError: no card", "#failures")
    tab.sees("History is up to date", "#verdict")
    expect(tab.page.locator("#agents .partitions .good")).to_have_count(2)
    for span in ("24h", "7d"):
        tab.follow(span)
        expect(tab.page.locator("#charts path")).to_have_count(6)

    tab.lists("/tasks?prefix=other", ["other"])
    tab.open("/")
    tab.page.keyboard.press("/")
    expect(tab.page.locator("#search")).to_be_focused()
    tab.page.keyboard.type("pay-")
    tab.page.focus("[name=state][value=failed]")
    for key in ("Space", "Enter"):
        tab.page.keyboard.press(key)
    expect(tab.page).to_have_url("/tasks?prefix=pay-&state=failed")
    tab.follow("Next page")
    tab.lists(tab.page.url, failed[50:])
    Path("mended").touch()
    tab.press("Retry all…")
    tab.press("Retry them")
    tab.sees("Retried 60 tasks")
    assert {client.wait(each).state for each in failed} == {"succeeded"}
    assert client.get("other").state == "failed"

    tab.follow("Overview")
    tab.press("Pause default")
    tab.sees("paused", "#queues")
    client.schedule("held")
    tab.sees("The queue default is paused, with 1 task due", "#verdict")
    tab.press("Resume default")
    assert client.wait("held").state == "emitted"

    stage.cluster.grow(stage.names.commands, 4)
    tab.sees("Growing from 2 to 4 partitions")
    agent.stop()
    tab.sees("No scheduler agent answers", "#verdict")
    tab.open("/tasks/other")
    tab.sees("This is what history last heard")
    gateway.kill()
    tab.sees("The gateway does not answer", "#offline")


def test_keys_scopes_and_tenants_hold_and_another_site_cannot_act(stage, open_tab):
    keyless = System(stage).url
    writer, reader, admin = (
        new_key(*each.split()) for each in ("--tenant acme", "--tenant acme --scope read", "--scope admin")
    )
    _, url = start_gateway(stage)
    for tenant in ("acme", "rival"):
        stage.client.schedule(f"of-{tenant}", tenant=tenant, delay=1_800, queue=f"{tenant}-queue")
        stage.write([{"type": "wrong", "tenant": tenant, "task_id": f"wrong-of-{tenant}"}])

    def signed_in(key):
        tab = open_tab(url)
        assert tab.open("/tasks?prefix=of-") == 401
        for each in ("dl_wrong", key):
            tab.fill(key=each)
            tab.press("Sign in")
        expect(tab.page).to_have_url("/tasks?prefix=of-")
        return tab

    everyone = signed_in(admin)
    everyone.lists("/tasks", ["of-acme", "of-rival"])
    everyone.follow("of-rival")
    everyone.sees("rival-queue")
    everyone.press("Sign out")
    assert everyone.open("/tasks") == 401

    tab = signed_in(reader)
    tab.open("/refused")
    expect(tab.page.locator("tbody .id")).to_have_text(["wrong-of-acme"])
    tab.open("/")
    tab.sees("Due within an hour1", "#tiles")
    for path in ("/", "/tasks", "/tasks/of-acme"):
        tab.open(path)
        assert "rival" not in tab.page.content()
        assert tab.page.locator("main form[method=post]").count() == 0
    assert [tab.open(path) for path in ("/new", "/tasks/of-rival", "/tasks/of-rival?tenant=rival")] == [403, 404, 403]
    assert tab.open("/v1/tasks") == 401, "the cookie is for the dashboard alone"

    def post(key, path, **form):
        with Api(url, key) as api:
            return api.post(path, data=form).status_code

    assert post(reader, "/tasks/of-acme", verb="cancel") == post(reader, "/bulk?verb=retry") == 403
    assert post(writer, "/tasks/of-rival?tenant=rival", verb="cancel") == post(writer, "/new", tenant="rival") == 403
    assert post(writer, "/queues/default", verb="pause") == post(writer, "/bulk?verb=retry&tenant=rival") == 403
    with Api(url) as api:
        assert api.post("/sign-in", data={"key": writer, "then": "//other.test"}).headers["location"] == "/"

    # Another port of the same host is the hardest case: the browser sends the cookie along.
    tab = signed_in(writer)
    other_site = stage.enter_context(Receiver())
    for target in (url, keyless):
        tab.open(other_site.url)
        action = f"{target}/tasks/of-acme?tenant=acme"
        tab.page.set_content(f"<form method=post action={action}><button name=verb value=cancel>Win</button></form>")
        tab.press("Win")
        tab.sees("Another site's page cannot act here")
    with Api(keyless) as api:
        assert api.get("/", headers={"Host": "rebound.test"}).status_code == 403
        assert "frame-ancestors 'none'" in api.get("/").headers["content-security-policy"]
    assert stage.client.get("of-acme", tenant="acme").state == "pending"
    tab.open("/tasks/of-acme")
    tab.press("Cancel")
    eventually(lambda: stage.client.get("of-acme", tenant="acme").state == "canceled")


def test_a_page_says_what_its_task_waits_for_and_links_to_those_before_and_after_it(stage, open_tab):
    url = System(stage).url
    tab, client, limits = open_tab(url), stage.client, [Limit(HOSTILE_ID, rate=1, per=3_600)]
    client.schedule("first", limits=limits)
    client.wait("first", timeout=60)
    client.schedule(HOSTILE_ID, limits=limits)
    tab.open("/new")
    tab.fill(task_id="last", after=shlex.join(["first", HOSTILE_ID]), limits="partner=5/1s")
    tab.press("Create")
    tab.sees("partner (5 in 1 s)", "#definition")
    tab.sees("It waits for 1 of the 2 tasks before it", "#why")
    tab.page.click("#awaited a")
    tab.sees(f"the limit {HOSTILE_ID} (1 in 3,600 s), with 0 of 1 waiting tasks ahead of it", "#why")
    client.cancel(HOSTILE_ID)
    tab.page.click("#followers a")
    tab.sees("a task before it did not succeed", "#why")
    expect(tab.page.locator("#retry")).to_have_count(0)

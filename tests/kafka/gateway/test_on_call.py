"""Real Chromium, the command line and the metrics, as whoever is on call meets them."""

import json
import re
import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

from dueline import Retry
from tests.support.api import Api, System, new_key
from tests.support.processes import eventually
from tests.support.scraping import MONITORED, Scraper

TAGS = "hotel=7, city=São Paulo"
SHOP = "tests.support.shop:app"


def test_the_verdict_status_and_metrics_all_say_what_is_missing(stage, open_tab, monkeypatch):
    admin, tenants = new_key("--scope", "admin", "--scope", "write"), new_key("--tenant", "acme")
    system = System(stage, agent_flags=MONITORED)
    worker, metrics = stage.start_worker(app=SHOP), Scraper(system.agent)
    tab, tenants_tab = open_tab(system.url).sign_in(admin), open_tab(system.url).sign_in(tenants)
    tab.lists("/handlers", ["charge", "export", "remind", "settle"])
    tab.open("/")
    tab.sees("Tasks are on time")
    assert stage.cli("status").stderr == ""

    worker.kill()
    system.history.kill()
    for text in ("No worker serves the queue mail", "History is not running", "Something needs a look"):
        tab.sees(text, "#verdict")
    eventually(
        lambda: metrics.total("queue_concern", queue="mail", kind="no_worker") and metrics.total("history_stopped")
    )
    status = stage.cli("status")
    assert "Warning: no worker serves the queue `mail`" in status.stderr
    assert (status.returncode, "Problem: history is not running" in status.stderr) == (1, True)
    stage.write([{"type": "wrong"}])
    tab.open("/refused")
    tab.sees("History is not running", "#stale")
    tab.open("/bulk?verb=cancel")
    tab.sees("History is not running", "#stale")
    monkeypatch.setenv("DUELINE_API_KEY", admin)
    blind = system.cli("cancel", "--all", "--yes")
    assert (blind.returncode, "Warning: history is not running" in blind.stderr) == (1, True)
    for command in ("list", "handlers"):
        assert "Warning: history is not running" in system.cli(command).stderr

    system.start_history()
    handler = {"target": {"type": "handler", "name": "remind"}}
    stage.schedule_many(50, prefix="brief", start_within_ms=500, **handler)
    stage.schedule_many(3, prefix="own", start_ms=-60_000, tenant="acme", queue="q0", **handler)
    for number in range(10):
        stage.client.schedule(f"stuck{number}", handler="nobody", queue=f"q{number}", wait=False)
    expect(tenants_tab.page.locator("#verdict li")).to_have_text(["No worker serves the queue q0"])
    assert "q1" not in tenants_tab.page.content()
    tab.open("/")
    tab.sees("Expired50", "#tiles")
    tab.sees(re.compile(r"No worker serves the queue q7, with 1 task due.*And \d+ more", re.DOTALL), "#verdict")
    eventually(lambda: metrics.total("queue_concern", queue="mail", kind="expiring"))
    status = stage.cli("status")
    assert "Warning: tasks of the queue `mail` expire before they start: 50 in the last minute" in status.stderr
    assert (status.returncode, "Problem: no worker serves the queue `q9`, with 1" in status.stderr) == (1, True)

    tab.open("/?span=24h&tenant=acme")
    for verb, done, paused in (("Pause", "Paused", 1), ("Resume", "Resumed", 0)):
        tab.press(f"{verb} q3")
        tab.sees(done, "#done")
        assert tab.page.locator("#queue-q3 [data-state=paused]").count() == paused
    expect(tab.page).to_have_url("/?span=24h&tenant=acme#queues")
    system.agent.signal(signal.SIGSTOP)
    tab.press("Pause q3")
    tab.sees("it waits for an agent", "#done")


@pytest.mark.parametrize("store", ["postgresql"])
def test_failures_are_grouped_and_many_are_mended_at_once(stage, open_tab, new_stores):
    system = System(stage, "--database", new_stores()["database"])
    stage.start_worker(app=SHOP)
    tab, client = open_tab(system.url), stage.client
    tab.open("/tasks?state=failed")
    expect(tab.page.get_by_role("button", name="Retry all…")).to_have_count(0)
    for number in range(40):
        tags, queue = {"hotel": str(number % 2)}, "mail" if number < 6 else None
        client.schedule(f"pay-{number:02}", payload=number, handler="charge", tags=tags, queue=queue, wait=False)
    client.schedule("nightly", handler="settle", cron="@yearly")
    client.trigger("nightly")
    client.schedule("later", payload=0, handler="charge", retry=Retry(max_attempts=2, initial=7_200, jitter_ratio=0))
    client.wait(client.schedule("hello", payload=7, handler="remind").task_id)
    tab.sees("Retry all…")  # With no reload.
    tab.lists("/tasks?state=failed&prefix=n", ["nightly"])
    tab.lists("/tasks?state=retry_wait", ["later"])
    tab.sees(re.compile(r"in (2h|1h59m)"), "#rows")

    tab.open("/failures")
    groups = [
        "30\\s+charge\\s+ConnectionError: booking \\d+charge in shop.py",
        "11\\s+charge\\s+KeyError",
        "1\\s+settle",
    ]
    expect(tab.page.locator(".group")).to_have_text([re.compile(each) for each in groups])
    tab.follow("Handlers")
    tab.sees(re.compile(r"charge\s+1\s+[\d.]+\s+100% \(41\)"), "#handler-charge")
    tab.page.click("#handler-settle a.bad")
    expect(tab.page.locator(".group")).to_have_text([re.compile(groups[2])])
    by_name = {each["name"]: each for each in map(json.loads, system.cli("handlers", "--json").stdout.splitlines())}
    assert [by_name["remind"][name] for name in ("workers", "started", "failure_share")] == [1, 1, 0]
    assert by_name["remind"]["duration_p50_ms"] >= 50
    assert re.search(r"charge +handler +1 +41 +41 \(100%\)", system.cli("handlers").stdout)
    failing = system.cli("list", "--kind", "schedule", "--state", "failed")
    assert re.search(r"nightly .*last run failed", failing.stdout)
    assert failing.stderr == ""

    Path("mended").touch()
    tab.open("/tasks?state=failed")
    tab.fill(queue=" mail ")
    tab.press("Retry all…")
    tab.sees(re.compile(r"Retry 6 tasks\?.*Queue\s*mail", re.DOTALL))
    tab.press("Retry them")
    tab.sees("Retried 6 tasks")
    tab.lists("/tasks?state=failed&queue=mail", [])

    flags = ("retry", "--all", "--handler", "charge", "--tag", "hotel=0", "--since", "1d")
    assert "17 tasks of the tenant default would be retried; give --yes" in system.cli(*flags).stderr
    assert system.cli(*flags, "--until", "1h", "--yes").stdout == "No task of the tenant default matches\n"
    assert system.cli(*flags, "--yes").stdout == "Retried 17 tasks\n"
    tab.lists("/tasks?state=failed&state=retry_wait&tag=hotel=0", [])
    tab.open("/failures")
    tab.page.locator(".group", has_text="settle").get_by_role("link", name="Retry").click()
    tab.sees("handler settle: ConnectionError")
    tab.press("Retry them")
    eventually(lambda: client.get("nightly").last_outcome == "succeeded")
    tab.open("/failures")
    tab.page.locator(".group", has_text="KeyError").get_by_role("button", name="Dismiss").click()
    tab.sees("Dismissed")
    expect(tab.page.locator(".group")).to_have_count(2)
    assert sum(client.wait(f"pay-{number:02}").state == "failed" for number in range(40)) == 17

    assert tab.open("/tasks?queue=mail&since=yesterday") == 400
    tab.sees("since must be a time with its offset", "#problem")
    expect(tab.page.locator("[name=queue]")).to_have_value("mail")
    expect(tab.page.locator("[aria-invalid]")).to_have_value("yesterday")
    assert tab.open("/?utm_source=mail") == 200
    tab.lists("/tasks?prefix=hello+&tenant=default+", ["hello"])
    stage.write([{"type": "schedule", "task_id": "misspelt-7", "priority": "high"}])
    tab.open("/refused?prefix=missp")
    tab.sees("misspelt-7", "#rows")
    expect(tab.page.locator("#rows a")).to_have_count(0)


def test_a_change_to_all_that_match_can_be_repeated_and_keeps_to_its_tenant_and_to_the_tasks_that_were_counted(stage):
    acme, admin = new_key("--tenant", "acme"), new_key("--scope", "admin", "--scope", "write")
    system = System(stage)
    api, admins_api = (stage.enter_context(Api(system.url, key)) for key in (acme, admin))
    for tenant in ("acme", "rival", "default"):
        stage.schedule_many(1_200, start_ms=3_600_000, tenant=tenant, tags={"hotel": "7"})

    def run(api, verb, **query):
        steps = [api.post(f"/v1/bulk/{verb}", params=query).raise_for_status().json()]
        while cursor := steps[-1]["next_cursor"]:
            more = {"cursor": cursor, "as_of": steps[0]["as_of"]}
            steps.append(api.post(f"/v1/bulk/{verb}", params=query | more).raise_for_status().json())
        return sum(each["matched"] for each in steps), sum(each["changed"] for each in steps), steps[0]["as_of"]

    eventually(lambda: run(admins_api, "cancel", dry_run=True, all_tenants=True)[0] == 3_600, pause_s=0.5)
    assert run(admins_api, "cancel", dry_run=True)[:2] == (1_200, 0)
    count, _, as_of = run(api, "cancel", tag="hotel:7", dry_run=True)
    stage.client.schedule("newer", delay=3_600, tenant="acme", tags={"hotel": "7"})
    eventually(lambda: api.items("/v1/tasks", prefix="newer"))
    system.history.stop()
    stage.client.schedule("t0", delay=3_600, tenant="acme", tags={"hotel": "7"}, on_conflict="replace")
    assert (count, run(api, "cancel", tag="hotel:7", as_of=as_of)[:2]) == (1_200, (1_200, 1_199))
    assert run(api, "cancel", tag="hotel:7", as_of=as_of)[1] == 0
    names = [("t0", "acme"), ("newer", "acme"), ("t1", "rival"), ("t1", "acme")]
    assert [stage.client.get(id_, tenant=tenant).state for id_, tenant in names] == [*["pending"] * 3, "canceled"]
    forbidden = [{"tenant": "rival"}, {"all_tenants": True}]
    assert [api.post("/v1/bulk/cancel", params=each).status_code for each in forbidden] == [403, 403]
    wrong = [{"state": "succeeded"}, {"prefix": ""}, {"dry_run": ""}, {"limit": 1}, {"since": "1h", "until": "2h"}]
    assert {api.post("/v1/bulk/cancel", params=each).status_code for each in wrong} == {400}
    assert api.post("/v1/bulk/cancel", json={"dry_run": True}).status_code == 400
    assert stage.client.get("newer", tenant="acme").state == "pending"


def test_forms_keep_what_was_typed_and_a_tasks_page_shows_each_change(stage, open_tab):
    key = new_key("--scope", "admin", "--scope", "write")
    system = System(stage)
    stage.start_worker("--concurrency", 4, app=SHOP)
    tab, client = open_tab(system.url).sign_in(key), stage.client
    eventually(lambda: tab.open("/new") and tab.page.locator("#declared option").count() == 4)
    tab.fill(target="handler", handler="charge", task_id="pay", handler_args='{"booking": 1}', tags=TAGS)
    tab.sees("charge(booking: int, note: str | None = …)", "[data-handler]:not([hidden])")
    tab.sees("up to 1 attempt, timeout 30s", "[data-handler]:not([hidden])")
    for fields, words in [
        ({"max_attempts": "0"}, "Attempts: give 1 or more"),
        ({"max_attempts": "", "when": "every", "every": "0s"}, "Interval: it must be longer than nothing"),
        (
            {"when": "at", "at": "2030-10-27T02:30", "timezone": "Europe/Berlin"},
            "give 2030-10-27 00:30 or 2030-10-27 01:30",
        ),
        (
            {"when": "now", "payload": f'"{"x" * 1_100_000}"', "handler_args": ""},
            "bytes with its payload; the limit is",
        ),
        ({"when": "at", "at": "2020-01-01T09:00", "payload": "1"}, "would run at once"),
    ]:
        tab.fill(**fields)
        tab.press("Create")
        tab.sees(words, "#refusal")
        assert {name: tab.page.input_value(f"[name={name}]") for name in fields.keys() - {"when"}} == {
            name: value for name, value in fields.items() if name != "when"
        }
    other = tab.beside()
    other.open("/")
    other.press("Sign out")
    tab.press("Create")
    tab.fill(key=key)
    tab.press("Sign in")
    expect(tab.page.locator("[name=tags]")).to_have_value(TAGS)
    tab.page.fill("[name=at]", "")
    tab.page.type("[name=at]", "12")
    tab.fill(when="delay", delay="1h")
    tab.press("Create")
    tab.sees("hotel=7", "#definition")
    assert client.get("pay").tags == {"hotel": "7", "city": "São Paulo"}

    tab.page.click("#reschedule summary")
    tab.fill(at="2020-01-01T09:00")
    tab.press("Move it")
    tab.sees("would run at once", "main [role=alert]")
    tab.press("Move it")
    tab.press("Retry")
    tab.sees(re.compile("Attempt 1.*Retried.*Attempt 1.*Moved.*Created", re.DOTALL), "#timeline")

    client.schedule("monthly", handler="export", cron="@yearly", overlap="allow")
    tab.open("/tasks/monthly")
    tab.page.evaluate("() => [0, 1].map((n) => setTimeout(() => document.querySelector('#trigger button').click(), n))")
    tab.sees("A run is under way, and has done 3 of 10", "#why")
    assert len(client.get("monthly").open_runs) == 1
    tab.lists("/tasks?state=running", ["monthly"])
    tab.follow("Workers")
    tab.sees(re.compile(r"1 of 4 slots in use.*monthly\s+handler export\s+\S+\s+3 of 10", re.DOTALL))
    tab.follow("monthly")
    stage.agents[-1].signal(signal.SIGSTOP)
    tab.press("Stop")
    tab.sees("stopping", "h1")
    stage.agents[-1].signal(signal.SIGCONT)
    tab.sees("canceled", "#timeline li:has-text('Attempt 1')")
    expect(tab.page.locator("main [data-state=failed]")).to_have_count(0)
    assert client.get("monthly").state == "pending"

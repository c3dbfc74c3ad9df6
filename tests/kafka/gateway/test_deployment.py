"""A gateway behind real nginx with TLS, under a path, while its keys change."""

import base64
import shutil
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import trustme
from playwright.sync_api import expect

from dueline_agents.local.broker import free_port
from tests.support import ROOT
from tests.support.api import System, new_key
from tests.support.pages import examples
from tests.support.processes import eventually

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
AROUND = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    {paths}
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate site.pem; ssl_certificate_key site.pem;
        {location}
    }}
}}
"""


def start_nginx(stage, gateway_url):
    """With the docs' own lines. Returns its URL, and a TLS context that trusts it."""
    if NGINX is None:
        pytest.skip("needs nginx: `apt-get install nginx-light`")
    authority, port, context = trustme.CA(), free_port(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("site.pem")
    authority.configure_trust(context)
    [(_, location)] = examples(ROOT / "docs/dashboard.md", "nginx")
    paths = " ".join(f"{each}_temp_path temp;" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    location = location.replace("http://127.0.0.1:8080", gateway_url)
    Path("nginx.conf").write_text(AROUND.format(port=port, paths=paths, location=location))
    stage.serve([NGINX, "-p", Path.cwd(), "-c", Path("nginx.conf").absolute(), "-e", "stderr"])
    eventually(Path("nginx.pid").exists)
    return f"https://127.0.0.1:{port}", context


def test_every_page_works_under_a_path_behind_a_proxy_and_keys_change_with_no_restart(stage, open_tab):
    admin = new_key("--scope", "admin")
    system = System(stage, gateway_flags=("--root-path", "/ops/dueline"))
    site, context = start_nginx(stage, system.url)
    proxys_login = {"Authorization": f"Basic {base64.b64encode(b'ops:secret').decode()}"}
    tab, asked = open_tab(site, ignore_https_errors=True, extra_http_headers=proxys_login), []
    tab.page.on("response", lambda response: asked.append((response.status, response.url.removeprefix(site))))
    stage.client.schedule("of-acme", tenant="acme", delay=3_600)
    assert tab.open("/ops/dueline/sign-in") == 200
    tab.fill(key=admin)
    tab.press("Sign in")
    tab.sees("Tasks are on time")
    tab.sees("An admin's key, which pauses queues and changes no task", "footer")
    [cookie] = tab.page.context.cookies()
    assert (cookie["path"], cookie["secure"]) == ("/ops/dueline", True)
    tab.press("Pause default")
    tab.sees("Paused", "#done")
    tab.lists("/ops/dueline/tasks", ["of-acme"])
    tab.follow("of-acme")
    for name in ("Failures", "Schedules", "Handlers", "Workers", "Refused", "Overview", "Tasks"):
        tab.follow(name)
        expect(tab.page.locator(".top [aria-current]")).to_have_text(name)
        tab.sees("Tenant acme", ".top")
        links = tab.page.eval_on_selector_all("[href], [action]", "all => all.map((each) => each.href ?? each.action)")
        assert [each for each in links if not each.startswith(f"{site}/ops/dueline/")] == []
    tab.follow("Show all tenants")
    expect(tab.page).to_have_url("/ops/dueline/tasks")
    assert [each for each in asked if each[0] >= 400 or not each[1].startswith("/ops/dueline/")] == []
    assert tab.open("/ops/dueline/nothing") == 404
    tab.sees("Overview", ".top")
    phone = open_tab(site, ignore_https_errors=True, viewport={"width": 360, "height": 700})
    phone.open("/ops/dueline/docs")
    phone.sees("Authorization: Bearer KEY", "body")
    phone.page.eval_on_selector_all("details", "all => all.forEach((each) => (each.open = true))")
    assert (phone.page.evaluate("document.documentElement.scrollWidth"), "`" in phone.page.content()) == (360, False)

    writer, hurried = new_key("--scope", "write"), new_key("--rate", 1)
    client = stage.enter_context(httpx.Client(base_url=site, verify=context, trust_env=False, timeout=60))
    bearer = {"Authorization": f"Bearer {writer}"}
    created = eventually(
        lambda: (got := client.post("/ops/dueline/v1/tasks", json={}, headers=bearer)).is_success and got
    )
    assert created.headers["location"].startswith("/ops/dueline/v1/tasks/")
    writers_tab = open_tab(site, ignore_https_errors=True, extra_http_headers=bearer)
    writers_tab.open("/ops/dueline/new")
    writers_tab.fill(task_id="a")
    writers_tab.press("Create")
    writers_tab.sees("The task was created")

    def load(_):
        return client.get("/ops/dueline/tasks/a?done=create", headers={"Authorization": f"Bearer {hurried}"})

    with ThreadPoolExecutor(4) as pool:  # One after another, pages on a busy machine would keep to the rate.
        refused = eventually(lambda: [each for each in pool.map(load, range(4)) if each.status_code == 429])
    assert "The task was created" in refused[0].text

    Path("dueline.toml").write_text("[[gateway")
    eventually(lambda: tab.open("/ops/dueline/") == 200 and "none is revoked" in system.gateway.log)
    Path("dueline.toml").write_text("")
    eventually(lambda: tab.open("/ops/dueline/") == 401)
    assert client.get("/ops/dueline/v1/tasks").status_code == 401, "with no key left, nobody gets in"

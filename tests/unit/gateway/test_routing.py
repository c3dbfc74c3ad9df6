"""How a request finds its endpoint. The application is called directly, with no socket."""

import asyncio
from urllib.parse import quote

import httpx
import pytest

from dueline.settings import Settings
from dueline_agents.gateway.app import Gateway
from dueline_agents.gateway.config import digest_of
from dueline_agents.gateway.dashboard import sign_in
from dueline_agents.gateway.dashboard.pages import action
from dueline_agents.gateway.http import Keys
from dueline_agents.gateway.http.backend import Backend
from dueline_agents.local.broker import free_port


@pytest.fixture
def send():
    app = Gateway(Settings(brokers=f"127.0.0.1:{free_port()}")).app

    async def request(method, path, **headers):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.request(method, f"http://localhost{path}", headers=headers)

    return lambda *arguments, **headers: asyncio.run(request(*arguments, **headers))


def test_allow_names_every_method_of_a_path(send):
    answers = [send(method, "/v1/tasks/a") for method in ("OPTIONS", "PUT", "HEAD")]
    assert [each.status_code for each in answers] == [204, 405, 405]
    assert {each.headers["allow"] for each in answers} == {"DELETE, GET, OPTIONS, PATCH"}
    assert send("OPTIONS", "/new").headers["allow"] == "GET, OPTIONS, POST"


def test_spare_slashes_are_not_redirected_and_cannot_name_another_task(send):
    assert send("GET", "/healthz/").status_code == 200
    assert "empty part" in send("DELETE", "/v1/tasks//a").json()["detail"]


def test_a_malformed_host_is_refused(send):
    assert [send("GET", "/healthz", host=host).status_code for host in ("[::1]:80", "a b")] == [200, 400]


def test_an_error_is_a_page_only_for_a_browser_outside_the_api(send):
    answers = [send("GET", path, accept="text/html") for path in ("/nothing", "/v1/nothing")]
    assert [(each.status_code, each.headers["content-type"]) for each in answers] == [
        (404, "text/html; charset=utf-8"),
        (404, "application/problem+json"),
    ]


def test_a_bug_is_logged_and_answered_and_does_not_reach_the_server(send, monkeypatch, caplog):
    monkeypatch.setattr(Backend, "queues", None)
    assert send("GET", "/v1/queues").json()["code"] == "internal"
    assert "TypeError" in caplog.text


def test_a_key_survives_its_cookie():
    key, route = "größe; 100%", action("/", None)
    cookies = {"dueline_key": quote(key, safe="")}
    keys = Keys(Settings(gateway={"keys": [{"sha256": digest_of(key), "tenant": "acme"}]}))
    assert sign_in.visitor(keys, route, {}, cookies).key.tenant == "acme"

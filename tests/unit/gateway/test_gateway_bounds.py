"""What keeps a gateway's memory bounded. Each server here is the test's own, on loopback."""

import asyncio
import contextlib
import socket
import threading
from unittest.mock import patch

import httpx
import pytest
import uvicorn

from dueline.settings import Settings
from dueline_agents.gateway.app import Gateway
from dueline_agents.gateway.config import Key
from dueline_agents.gateway.http import backend, concurrency, connections
from dueline_agents.gateway.http import guard as guard
from dueline_agents.gateway.http.problems import Problem
from dueline_agents.local.broker import free_port
from dueline_topics.limits import MIB
from tests.support.processes import eventually


async def answer_with_the_size_in_the_path(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    size = scope["path"][1:]
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", size.encode())]})
    await send({"type": "http.response.body", "body": b"x" * int(size)})


class Served:
    def __init__(self, server, address, stack):
        self._server, self._address, self._stack = server, address, stack

    def send(self, data):
        client = self._stack.enter_context(socket.create_connection(self._address, timeout=10))
        with contextlib.suppress(ConnectionError):
            client.sendall(data)
        return client

    def connections(self):
        return list(self._server.server_state.connections.copy())


@pytest.fixture
def served():
    options = {"http": connections.BoundedProtocol, "lifespan": "off", "log_config": None, "ws": "none"}
    server = uvicorn.Server(uvicorn.Config(answer_with_the_size_in_the_path, timeout_keep_alive=600, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        with contextlib.ExitStack() as stack:
            yield Served(server, listener.getsockname(), stack)
        server.should_exit = True
        thread.join()


def is_served(client):
    with contextlib.suppress(ConnectionError):
        return client.recv(12) == b"HTTP/1.1 200"
    return False


def test_a_head_or_a_trailer_has_a_limit_and_a_body_does_not_count(served):
    padded = b"GET /0 HTTP/1.1\r\nA: %b\r\n\r\n"
    room = connections.HEAD_BYTES_MAX - len(padded % b"")
    assert [is_served(served.send(padded % (b"x" * size))) for size in (room, room + 1)] == [True, False]
    chunked = b"POST /0 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n100000\r\n%b\r\n0\r\n" % (b"x" * MIB)
    assert [is_served(served.send(chunked + b"A: b\r\n" * count + b"\r\n")) for count in (1, 50_000)] == [True, False]


def test_pipelined_requests_are_all_answered_and_not_all_read_at_once(served):
    count, request = 2_000, b"GET /1 HTTP/1.1\r\nA: %b\r\n\r\n" % (b"x" * 4_000)
    client, answers, most_waiting = served.send(b""), b"", 0
    threading.Thread(target=client.sendall, args=[request * count], daemon=True).start()
    while answers.count(b"200 OK") < count:
        answers += client.recv(MIB) or pytest.fail("it hung up")
        most_waiting = max(most_waiting, len(served.connections()[0].pipeline))
    assert most_waiting * len(request) < MIB


def test_answers_that_nobody_reads_do_not_pile_up(served, monkeypatch):
    monkeypatch.setattr(connections, "UNREAD_BYTES_MAX", 40 * MIB)
    for _ in range(4):
        latest = served.send(b"GET /%d HTTP/1.1\r\n\r\n" % (32 * MIB))
        assert is_served(latest)
    eventually(lambda: len(served.connections()) == 1, 10)
    assert len(latest.makefile("rb").read(32 * MIB)) == 32 * MIB


def test_past_the_limit_an_idle_connection_makes_room_and_a_busy_one_does_not(served, monkeypatch):
    monkeypatch.setattr(connections, "CONNECTIONS_MAX", 2)
    busy = served.send(b"POST /0 HTTP/1.1\r\nContent-Length: 1\r\n\r\n")
    eventually(lambda: any(each.cycle for each in served.connections()), 10)
    idle = served.send(b"GET /0 HTT")
    assert is_served(served.send(b"GET /0 HTTP/1.1\r\n\r\n"))
    busy.sendall(b"x")
    assert (is_served(busy), is_served(idle)) == (True, False)


def test_a_keys_requests_wait_for_a_slot_up_to_a_limit_and_hold_up_no_other_key(monkeypatch):
    monkeypatch.setattr(concurrency, "IN_FLIGHT_MAX", {2: 3})
    slots, served, may_end = concurrency.ConcurrencyLimiter(), [], asyncio.Event()

    async def request(name):
        async with slots.slot(Key(name), concurrency=2):
            served.append(name)
            await may_end.wait()

    async def crowd():
        requests = [asyncio.create_task(request(name)) for name in "aaaab"]
        await asyncio.sleep(0)
        assert served == ["a", "a", "b"]
        may_end.set()
        ends = await asyncio.gather(*requests, return_exceptions=True)
        await request("a")
        return [each and each.details.status for each in ends]

    assert asyncio.run(crowd()) == [None, None, None, 429, None]


def test_reads_that_gave_up_on_a_hung_database_leave_nothing_queued():
    is_back = threading.Event()

    async def read_during_an_outage():
        way = backend.Backend(Settings(brokers=f"127.0.0.1:{free_port()}"))
        with patch.object(backend, "_HISTORY_TIMEOUT_S", 0.01):
            reads = (way.history(lambda _: is_back.wait()) for _ in range(100))
            ends = await asyncio.gather(*reads, return_exceptions=True)
        queued = way._readers._work_queue.qsize()
        is_back.set()
        assert ({type(each) for each in ends}, await way.history(lambda _: "read")) == ({Problem}, "read")
        await way.close()
        return queued

    assert asyncio.run(read_during_an_outage()) <= backend._HISTORY_THREADS


def test_a_body_that_stops_coming_gives_up_its_slot(monkeypatch):
    async def half():
        yield b"{"
        await asyncio.Event().wait()

    async def post():
        app = Gateway(Settings(brokers=f"127.0.0.1:{free_port()}")).app
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.post("http://localhost/v1/tasks", content=half())

    monkeypatch.setattr(guard, "_BODY_READ_TIMEOUT_S", 0.01)
    assert "no more of the body came" in asyncio.run(post()).json()["detail"]

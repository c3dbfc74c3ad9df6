"""What an agent assumes of its brokers and of its machine."""

import contextlib
import re
import socket
import threading
from pathlib import Path

import pytest

from dueline import Client, ConfigError, Unreachable
from tests.support.processes import DUELINE
from tests.support.stage import now_ms

SASL_HANDSHAKE = 17


def peak_mib(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) // 1024


def hang_up_on_logins(listener, broker, hang_up_at_once):
    """Passes requests on to a real broker, until one begins a login."""
    with contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as client, socket.create_connection(broker) as server:
                while (request := client.recv(2**16)) and not hang_up_at_once:
                    if int.from_bytes(request[4:6]) == SASL_HANDSHAKE:
                        break
                    server.sendall(request)
                    client.sendall(server.recv(2**16))


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SSL"])
def test_a_broker_that_hangs_up_during_a_login_counts_as_away(stage, protocol):
    host, port = stage.settings.brokers.split(":")
    login = {"security.protocol": protocol, "sasl.mechanism": "PLAIN", "sasl.username": "a", "sasl.password": "b"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, (host, int(port)), protocol == "SSL")
        threading.Thread(target=hang_up_on_logins, args=arguments, daemon=True).start()
        client = stage.enter_context(Client(f"127.0.0.1:{listener.getsockname()[1]}", kafka=login))
        with pytest.raises(Unreachable, match=r"(?i)disconnected|closed|transport failure"):
            client.get("a")


def test_the_session_timeout_is_the_users_to_set_and_a_refusal_of_it_is_named(stage):
    settings = (stage.init().settings.brokers, stage.settings.namespace)
    client = stage.enter_context(Client(*settings, kafka={"session.timeout.ms": 1_000}))
    with pytest.raises(ConfigError, match=r"group\.min\.session\.timeout\.ms"):
        next(iter(client.executions("mailer")))


def test_an_agent_raises_a_low_limit_of_open_files(stage):
    limited = ["sh", "-c", 'ulimit -Sn 100; exec "$@"', "sh", *DUELINE]
    agent = (
        stage.init(partitions=20).serve([*limited, "scheduler", *stage.flags, "--state-dir", "a"]).await_log("Running")
    )
    stage.assert_each_fired_once(stage.schedule_many(200))
    assert "store failed" not in agent.log


def test_records_carry_the_brokers_time_though_the_agents_clock_is_hours_ahead(stage):
    began_ms = now_ms()
    ids = stage.init().schedule_many(20)
    agent = stage.start_agent(fault=["clock", "AHEAD"])
    stage.assert_each_fired_once(ids)
    stamps = [each.timestamp()[1] for each in stage.messages(stage.names.events)]
    assert began_ms <= min(stamps) <= max(stamps) < began_ms + 600_000
    assert "A transaction failed" not in agent.log


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux, for a process's peak memory")
def test_memory_is_bounded_in_bytes_through_a_backlog_and_a_restore(stage):
    """The payloads come to 500 MB, and to almost nothing in Kafka."""
    stage.init(partitions=2)
    producer = stage.new_producer(**{"partitioner": "murmur2_random", "compression.type": "lz4"})
    fields = {"type": "schedule", "payload": "x" * 250_000, "target": {"type": "handler", "name": "stuck"}}
    for start in range(0, 2_000, 200):
        stage.write(({"task_id": f"t{number}", **fields} for number in range(start, start + 200)), producer)
    for name in ("backlog", "restore"):
        agent = stage.start_agent(name)
        stage.settle()
        assert peak_mib(agent) < 256 + 150, name
        agent.stop()

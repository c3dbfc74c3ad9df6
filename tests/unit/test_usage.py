"""An ordinary mistake gets a message and the right exit status."""

import logging

import pytest
from click.testing import CliRunner

from dueline_agents.cli import main
from dueline_agents.local import free_port


@pytest.fixture(autouse=True)
def _logging_as_it_was(monkeypatch):
    """Commands set up logging for the whole process."""
    monkeypatch.setattr(logging.getLogger("dueline"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("dueline"), "propagate", True)


def run(line):
    return CliRunner().invoke(main, [*line.split(), "--brokers", f"127.0.0.1:{free_port()}"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("schedule a --in 5", "not a duration"),
        ("schedule a --at 1830297600", "looks like seconds"),
        ("schedule a --at 2030-01-01T09:00:00", "no UTC offset"),
        ("schedule a --at 2030-01-01T09:00:00Z --in 5s", "--at or --in, not both"),
        ("schedule a --payload hello", "Give JSON"),
        ("schedule a/b", "`task_id` must be"),
        ("schedule a --queue a.b", "ASCII letters"),
        ("reschedule a", "--at or --in"),
        ("get a --config missing.toml", "cannot read missing.toml"),
        ("scheduler", "--state-dir"),
        ("schedule a --lease 5s", "needs a `target`"),
        ("init --print --check", "not both"),
        ("init --partitions 0", "range"),
    ],
)
def test_wrong_usage_exits_2(line, cause):
    result = run(line)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.output


@pytest.mark.parametrize("line", ["schedule a", "reschedule a --in 1s", "cancel a", "get a", "tail", "status", "init"])
def test_with_no_broker_each_command_says_so(line, monkeypatch):
    monkeypatch.setenv("DUELINE_TIMEOUT", "200ms")
    result = run(line)
    assert (result.exit_code, "no Kafka broker answered at 127.0.0.1" in result.stderr) == (1, True), result.output


@pytest.mark.parametrize(
    ("reference", "cause"),
    [("tasks", "not MODULE:APP"), ("no.such:app", "no module no.such"), ("json:loads", "no dueline.App")],
)
def test_a_worker_names_an_app_that_it_cannot_find(reference, cause):
    result = run(f"worker {reference}")
    assert (result.exit_code, cause in result.stderr) == (1, True), result.output


def test_init_prints_without_a_broker():
    printed = run("init --print --partitions 6 --namespace shop").stdout
    assert "--topic shop.commands --partitions 6 --replication-factor 3" in printed
    assert "--config min.insync.replicas=2" in printed

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

from dueline_agents.cli.catalog import LISTINGS
from tests.support.api import Api, new_key, start_gateway, start_history
from tests.support.processes import DUELINE, eventually, write_script


def test_a_tasks_life(stage):
    stage.init().start_agent()
    payload = '{"amount":\n0.1234567890123456789}'
    scheduled = stage.cli(
        "schedule", "größe", "--at", "2100-01-01T01:00:00+01:00", "--payload", payload, "--priority", -2
    )
    assert (scheduled.returncode, scheduled.stdout) == (0, "größe: pending, due at 2100-01-01T00:00:00.000Z\n")
    again = stage.cli("schedule", "größe")
    assert (again.returncode, again.stdout, "already_exists" in again.stderr) == (1, "", True)
    assert '  payload      {"amount":0.1234567890123456789}\n' in stage.cli("get", "größe").stdout
    assert stage.cli("reschedule", "größe", "--in", "100ms").returncode == 0
    tailed = stage.cli("tail", "--from-beginning", "--count", 1, "--json").stdout
    assert '"payload":{"amount":0.1234567890123456789}' in tailed
    assert json.loads(tailed)["priority"] == -2
    assert json.loads(stage.cli("get", "größe", "--json").stdout)["state"] == "emitted"
    assert json.loads(stage.cli("cancel", "größe", "--json").stdout)["error"]["code"] == "already_finished"
    assert stage.cli("get", "unknown").returncode == 1


def test_ids_come_from_standard_input_however_they_were_saved(stage):
    stage.init().start_agent()
    assert stage.cli("schedule", "-", "--in", "1h", stdin="a\n007\nb c\n").returncode == 0
    canceled = stage.cli("cancel", "-", stdin="\ufeffa\r\n\r\n007\r\nunknown\r\nb c")
    assert (canceled.returncode, canceled.stdout) == (1, "a: canceled\n007: canceled\nb c: canceled\n")
    assert "unknown: refused (not_found)" in canceled.stderr


def test_a_repeat_says_that_it_is_one(stage):
    stage.init(1).start_agent()
    made, again, refused, refused_again = (
        stage.cli("schedule", "a", "--in", "1h", "--idempotency-key", key) for key in "1122"
    )
    assert again.stdout.startswith(f"{made.stdout.rstrip()} (a repeat")
    assert refused_again.stderr.startswith(f"{refused.stderr.rstrip()} (a repeat")


def test_lists_take_several_states_keep_digits_and_feed_retry_for_any_tenant(stage, monkeypatch):
    def listed(*flags):
        return [json.loads(line)["task_id"] for line in stage.cli("list", "--json", *flags).stdout.splitlines()]

    key = new_key("--tenant", "acme")
    stage.init(1).start_agent()
    start_history(stage)
    url = start_gateway(stage)[1]
    write_script("bill", "cat; test -e ../mended")
    stage.serve([*DUELINE, "runner", "--scripts-dir", "scripts", *stage.flags])
    variables = {"API_KEY": key, "URL": url, "BROKERS": stage.settings.brokers, "NAMESPACE": stage.settings.namespace}
    for name, value in variables.items():
        monkeypatch.setenv(f"DUELINE_{name}", value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    numbers = f"[120.50,12345678901234567.89,{'9' * 30}]"
    for tenant in ("acme", "default"):
        stage.cli("schedule", "b", "--tenant", tenant, "--script", "bill", "--max-attempts", 1, "--payload", numbers)
    for task_id in "acd":
        stage.client.schedule(task_id, delay=3_600, tenant="acme")
    stage.client.cancel("c", tenant="acme")
    eventually(lambda: listed("--state", "canceled", "--state", "failed") == ["b", "c"])
    assert listed("--state", "pending", "--state", "failed") == ["a", "b", "d"]
    with Api(url, key) as api:
        assert [each["task_id"] for each in api.items("/v1/tasks", state=["failed", "pending"], limit=1)] == [
            "a",
            "b",
            "d",
        ]
        assert api.get("/v1/tasks", params={"queue": ["a", "b"]}).status_code == 400
    for words in (
        ["get", "b"],
        ["get", "b", "--json"],
        ["executions", "b", "--json"],
        ["tail", "events", "-n1", "--json", "--from-beginning"],
    ):
        assert numbers in stage.cli(*words).stdout, words

    assert stage.client.wait("b", timeout=60).state == "failed"
    Path("mended").touch()
    [pipe] = [example for example in LISTINGS["retry"].examples if "|" in example]
    subprocess.run(pipe, shell=True, check=True)
    assert stage.client.wait("b", timeout=60, tenant="acme").state == "succeeded"
    assert stage.client.get("b").state == "failed"

    earlier = stage.cli("get", "c", "--tenant", "acme", "--json").stdout
    assert stage.client.schedule("c", delay=3_600, tenant="acme")
    assert "another has the id" in stage.cli("cancel", "--from-json", "-", stdin=earlier).stderr


def test_one_run_is_canceled_and_its_schedule_goes_on(stage):
    client = stage.client
    stage.init().start_agent()
    client.schedule("sync", every=3_600, overlap="allow", handler="nobody")
    first, second, third = (client.trigger("sync").run_id for _ in range(3))
    assert stage.cli("cancel", "sync", "--run-id", first).stdout == f"sync, run {first}: canceled\n"
    assert client.cancel("sync", run_id=second).state == "canceled"
    assert "`run_id` must be" in stage.cli("cancel", "sync", "--run-id", "").stderr
    assert "neither --all" in stage.cli("cancel", "--all", "--yes", "--run-id", third).stderr
    task = client.get("sync")
    assert (task.state, [each.run_id for each in task.open_runs]) == ("pending", [third])


def test_tail_follows_rejections_keeps_their_text_harmless_and_stops_cleanly(stage):
    stage.init()
    tail = stage.serve([*DUELINE, "tail", "rejected", *stage.flags]).await_log("no scheduler agent is running")
    stage.start_agent()
    stage.producer.produce(stage.names.commands, b"\x1b[2Jhello")
    tail.await_log("\\x1b[2Jhello").stop()
    assert "\x1b" not in tail.log


def test_tail_waits_for_a_queues_first_task(stage):
    stage.init().start_agent()
    tail = stage.serve([*DUELINE, "tail", "--queue", "mail", "-n", 1, *stage.flags]).await_log(
        "Waiting for the first task"
    )
    assert stage.client.schedule("letter", queue="mail")
    assert tail.await_log("letter").await_exit() == 0


def test_status_and_commands_say_when_no_agent_is_running(stage):
    stage.init()
    unanswered = stage.cli("schedule", "a", "--timeout", "2s")
    assert (unanswered.returncode, "no scheduler agent answered" in unanswered.stderr) == (1, True)
    status = stage.cli("status", "--json")
    assert (status.returncode, "no scheduler agent is running" in status.stderr) == (1, True)
    assert sum(each["lag"] for each in json.loads(status.stdout)["partitions"]) == 1

    agent = stage.start_agent()
    eventually(lambda: not any(each["lag"] for each in json.loads(stage.cli("status", "--json").stdout)["partitions"]))
    status = stage.cli("status", "--json")
    [listed] = json.loads(status.stdout)["agents"]
    assert (status.returncode, listed["name"] in agent.log, listed["partitions"]) == (0, True, [0, 1, 2, 3])
    assert stage.client.schedule("unwanted", handler="nobody", execute_at=1_000_000_000_000)
    table = eventually(lambda: "no worker serves" in (shown := stage.cli("status")).stderr and shown)
    assert re.search(r"\ndefault +0 +1 +0 +0 +2001-09-09T01:46:40.000Z, \d+ years ago", table.stdout), table.stdout
    assert (table.returncode, "0, 1, 2, 3" in table.stdout, stage.names.changelog in table.stdout) == (1, True, True)
    assert " \n" not in table.stdout


def on_terminal(stage, *words):
    """What a terminal in Tokyo is sent, without its colours and moves."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TZ": "JST-9", "TERM": "xterm", "COLUMNS": "100"}
    command, shown = [*DUELINE, *words, *stage.flags], b""
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # Linux's way to say that the other end is closed.
            while data := os.read(ours, 65_536):
                shown += data
    os.close(ours)
    assert process.returncode == 0, shown
    return re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", shown.decode())


def test_a_terminal_gets_local_times_tables_and_a_progress_bar(stage):
    stage.init(1).start_agent()
    Path("tasks.csv").write_text("id,execute_at\n" + "".join(f"t{n},2999-01-31T09:00:00Z\n" for n in range(1_200)))
    assert re.search(r"━ Sent 1,200 of 1,200.*Imported 1,200 tasks", on_terminal(stage, "import", "tasks.csv"), re.S)
    assert re.search(r"2999-01-31 18:00:00 JST \(in \d+ years\)", on_terminal(stage, "get", "t0"))
    assert re.search(r"Waiting  Due  Running  Failed\s+default    1,200    0", on_terminal(stage, "status"))

"""What a release stored opens whole in this tree, and goes on to fire once."""

import contextlib
import json
import shutil
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import httpx
import pytest
from confluent_kafka.admin import NewTopic

from dueline._telemetry.causes import cause_of
from tests.kafka.history.test_history import flags_of
from tests.release.notes import notes_of
from tests.release.versions import api_of
from tests.support import ROOT
from tests.support.api import path_of
from tests.support.processes import eventually, write_script
from tests.support.receiver import Receiver
from tests.support.stage import now_ms

# These are as programs/fill.py has them.
LATER = datetime(2099, 1, 31, 9, tzinfo=UTC)
PAYLOAD = '{"amount":12345678901234567.89,"name":"Zoë"}'
TRACEPARENT = f"00-{'1' * 32}-{'2' * 16}-01"


def as_far_as(later, earlier):
    """The later value without the fields that the earlier one lacks, since a later version may add some."""
    if isinstance(later, dict) and isinstance(earlier, dict):
        return {name: as_far_as(value, earlier[name]) for name, value in later.items() if name in earlier}
    if isinstance(later, list) and isinstance(earlier, list) and len(later) == len(earlier):
        return list(map(as_far_as, later, earlier))
    return later


def tasks_of(version, ids):
    found = [task for tenant, names in ids.items() for task in version.records("get", *names, "--tenant", tenant)]
    return {f"{task['tenant']}/{task['task_id']}": task for task in found}


def history_of(api):
    """Every list, or None while the gateway has no database."""
    with contextlib.suppress(httpx.HTTPStatusError):
        lists = {"tasks": api.items("/v1/tasks"), "rejected": api.items("/v1/rejected")}
        for task in lists["tasks"]:
            for kind in ("executions", "runs"):
                items = api.items(path_of(task["task_id"], f"/{kind}"), tenant=task["tenant"])
                lists[f"{task['tenant']}/{task['task_id']}/{kind}"] = items
        return lists
    return None


def test_a_release_never_runs_this_trees_code(old):
    assert old.run("dueline_agents", "--version").returncode == 0
    assert f"dueline comes from {ROOT.resolve()}/dueline/" in old.run("dueline_agents", "--version", cwd=ROOT).stderr


class Upgrade:
    """The steps of the test below, and what each leaves for the next."""

    def __init__(self, stage, old, new, stores):
        self.stage, self.client, self.old, self.new, self.stores = stage, stage.client, old, new, flags_of(stores)
        self.receiver = stage.enter_context(Receiver())
        self.topic = f"orders-{stage.settings.namespace}"
        self.agent_command = ("scheduler", "--state-dir", "state", "--allow-topic", self.topic)

    def fill(self):
        old = self.old
        [created] = self.stage.cluster.admin.create_topics([NewTopic(self.topic, 1)]).values()
        created.result()
        old.cli(
            "init", "--partitions", 2, *(f"--queue={each}" for each in ("mail", "held", "lost", "webhooks", "scripts"))
        )
        self.key = old.new_key()
        self.old_agent, self.old_worker = old.serve(*self.agent_command), old.serve("worker", "tasks:app")
        self.doomed_worker = old.serve("worker", "tasks:app", "--queue", "lost")
        self.old_history, self.old_gateway = (
            old.serve("history", *self.stores),
            old.serve("gateway", "--port", 0, *self.stores),
        )
        self.old_agent.await_log("Running")
        self.ids = json.loads(old.output("fill", self.receiver.url, self.topic, TRACEPARENT))
        self.tasks = tasks_of(old, self.ids)

    def stop_the_release(self):
        """The last tasks fall due, and a lease lapses, with no command to the new agent that could set their timers."""
        api = api_of(self.stage, self.old_gateway, self.key)
        lost = {"target": {"type": "handler", "name": "wait_for_go"}, "queue": "lost", "lease_ms": 5_000}
        api.create("lost", **lost).raise_for_status()
        eventually(lambda: self.attempts("lost"))
        self.doomed_worker.kill()
        self.soon_ms = now_ms() + 3_000
        api.create("ticks", every_ms=200, start_at=self.soon_ms, max_runs=3, misfire="run_all").raise_for_status()
        api.create("soon", execute_at=self.soon_ms).raise_for_status()
        self.old_agent.stop()

        def is_complete():
            """History has the last event of every task and run, and the refusal."""
            lists = history_of(api)
            events = [event for array in self.stage.values(self.stage.names.events) for event in array]
            last = {each["run_id"]: each["state"] for each in sorted(events, key=lambda each: each["revision"])}
            rows = [row for name, rows in (lists or {}).items() if name.endswith(("tasks", "/runs")) for row in rows]
            return {row["run_id"]: row["state"] for row in rows} == last and lists["rejected"]

        eventually(is_complete, what=lambda: f"the release's history:\n{self.old_history.log}")
        self.old_history.stop()
        self.history = history_of(api)
        for task in self.history["tasks"]:  # A list now gives only the cause. The attempts have the whole error.
            if error := task.get("last_error"):
                task["last_error"] = cause_of(error)
        self.old_gateway.stop()

    def open_with_this_tree(self, has_folder):
        """History is read before its agent starts, which could make the rows anew from the events."""
        if not has_folder:
            shutil.rmtree("state")
        self.new.cli("init")
        agent, gateway = self.new.serve(*self.agent_command), self.new.serve("gateway", "--port", 0, *self.stores)
        self.api = api_of(self.stage, gateway, self.key)
        assert self.history["default/succeeded/executions"]
        assert as_far_as(eventually(lambda: history_of(self.api)), self.history) == self.history
        agent.await_log("Running")
        assert as_far_as(tasks_of(self.new, self.ids), self.tasks) == self.tasks
        assert "Rebuilding" not in agent.log
        self.stage.agents += [agent, gateway, self.new.serve("history", *self.stores)]

    def check_keys_and_pauses(self):
        client = self.client
        first = client.schedule("keyed", execute_at=LATER, idempotency_key="first")
        assert (first.run_id, first.repeated) == (self.tasks["default/keyed"]["run_id"], True)
        second = client.schedule("keyed", execute_at=LATER, idempotency_key="second")
        assert (second.code, second.repeated) == ("already_exists", True)
        assert client.schedule("keyed", tenant="default", idempotency_key="third").repeated
        assert client.schedule("keyed", delay=1, idempotency_key="first").code == "idempotency_conflict"
        assert client.schedule("emitted", idempotency_key="first").repeated
        assert self.stage.values(self.stage.names.executions("held")) == []
        assert client.resume_queue("held")
        assert client.resume("paused").execute_at == self.tasks["default/paused"]["created_at"] + 2 * 86_400_000

    def let_everything_fire(self):
        client = self.client
        write_script("greet", 'printf "%s|" "$@"; cat')
        runner = self.new.serve("runner", "--allow-host", "127.0.0.1", "--scripts-dir", "scripts")
        Path("go").touch()
        assert client.wait("running", timeout=60).result == "went"
        eventually(lambda: client.get("open-run").last_outcome == "succeeded")
        self.old_worker.stop_or_kill()
        self.stage.agents += [runner, self.new.serve("worker", "tasks:app", "--queue", "default", "--queue", "lost")]
        for task_id in (
            "plain",
            "handler",
            "webhook",
            "script",
            "message",
            "keyed",
            "retry_wait",
            "zoned",
            "long-step",
        ):
            assert client.reschedule(task_id, delay=0)
        assert client.reschedule("plain", delay=0, tenant="acme")
        assert client.trigger("interval")
        assert client.retry("failed")
        for task_id in ("handler", "webhook", "script", "retry_wait", "failed", "lost"):
            assert (task_id, client.wait(task_id, timeout=60).state) == (task_id, "succeeded")

    def check_executions(self):
        stage, tasks = self.stage, self.tasks
        once = ["emitted", "plain", "keyed", "zoned", "long-step", "interval", "soon"]
        fired = stage.await_executions(len(once) + 3)
        assert Counter(each["task_id"] for each in fired) == Counter(once, ticks=3)
        assert [each for each in fired if each["dispatched_at"] < each["execute_at"]] == []
        times = sorted(each["execute_at"] - self.soon_ms for each in fired if each["task_id"] in ("soon", "ticks"))
        assert times == [0, 0, 200, 400]
        assert sorted(each["task_id"] for each in stage.await_executions(2, "held")) == ["held-high", "held-low"]
        [mail] = stage.await_executions(1, "mail")
        assert (mail["tenant"], mail["run_id"], mail["priority"]) == ("acme", tasks["acme/plain"]["run_id"], 3)
        assert PAYLOAD.encode() in stage.messages(stage.names.executions("mail"))[0].value()
        for task_id in ("zoned", "long-step"):
            assert self.client.get(task_id).execute_at in tasks[f"default/{task_id}"]["next_times"]

    def check_targets(self):
        [message] = eventually(lambda: self.stage.messages(self.topic))
        assert (message.key(), message.value().decode()) == (b"7", PAYLOAD)
        assert {("kind", b"expiry"), ("traceparent", TRACEPARENT.encode())} <= set(message.headers())
        [request] = self.receiver.requests
        assert (request.method, request.path, request.body.decode()) == ("PUT", "/hook?k=v", PAYLOAD)
        assert (request.headers["x-key"], request.headers["webhook-id"]) == (
            "sesame",
            self.tasks["default/webhook"]["run_id"],
        )
        assert self.client.get("script").result["output"] == f"a b|c|{PAYLOAD}"
        assert self.client.get("handler").result["name"] == "Zoë"

    def check_attempts(self):
        ran_on = dict.fromkeys(("succeeded", "running", "open-run"), (self.old,)) | {"handler": (self.new,)}
        for task_id, versions in (
            ran_on | dict.fromkeys(("failed", "retry_wait", "lost"), (self.old, self.new))
        ).items():
            noted = self.attempts(task_id)
            assert (task_id, len(noted), len({each["run_id"] for each in noted})) == (task_id, len(versions), 1)
            assert all(version.owns(each["code"]) for version, each in zip(versions, noted, strict=True)), noted
        assert [each["traceparent"] for each in self.attempts("handler")] == [TRACEPARENT]

        expected = {
            "running": ["succeeded"],
            "open-run": ["succeeded"],
            "script": ["succeeded"],
            "failed": ["succeeded", "failed"],
            "lost": ["succeeded", "lost"],
        }

        def listed():
            return {each: [row["state"] for row in self.api.items(path_of(each, "/executions"))] for each in expected}

        eventually(lambda: listed() == expected, what=listed)

    def attempts(self, task_id):
        return [each for each in notes_of("attempts") if each["task_id"] == task_id]


@pytest.mark.parametrize(
    ("source", "store"), [("state folder", "sqlite"), ("changelog", "postgresql"), ("changelog", "cassandra")]
)
def test_what_a_release_stored_opens_whole_and_fires_once(old, new, stage, new_stores, source):
    upgrade = Upgrade(stage, old, new, new_stores())
    upgrade.fill()
    upgrade.stop_the_release()
    upgrade.open_with_this_tree(has_folder=source == "state folder")
    upgrade.check_keys_and_pauses()
    upgrade.let_everything_fire()
    upgrade.check_executions()
    upgrade.check_targets()
    upgrade.check_attempts()

"""An installation of a release becomes one of this tree under load, by the documented steps."""

import json
import re
import shutil
from collections import Counter
from pathlib import Path

from tests.release.notes import notes_of
from tests.release.versions import api_of
from tests.support.api import path_of
from tests.support.processes import eventually

TICK_MS = 250
TOO_LATE = ("already_running", "already_finished")


def await_agents(version):
    """The docs' sign to go on, and then that both agents have partitions."""

    def are_ready():
        status = version.run("dueline_agents", "status", "--json")
        return status.returncode == 0 and len({each["agent"] for each in json.loads(status.stdout)["partitions"]}) == 2

    eventually(are_ready)


def await_traffic(client, *programs):
    """Returns once tasks that the client sends from now on have been answered, read and handled."""
    sent_before = len(notes_of(client))

    def has_flowed():
        assert [program.log for program in programs if not program.is_alive] == []
        fresh = {each["task_id"] for each in notes_of(client)[sent_before + 1 :]}
        return all(sum(each["task_id"] in fresh for each in notes_of(name)) >= 4 for name in ("executions", "attempts"))

    eventually(has_flowed, what=lambda: "\n".join(program.log for program in programs))


def promised_by(note):
    """The run id and time with which the answers say that the task fires, or None if they say that it never does."""
    story, first, second = note["story"], note["first"], note.get("second")
    assert first["ok"], note
    if story == "repeat":
        assert second == first, note
    elif second:
        assert second["ok"] or second["code"] in TOO_LATE, note
    if story == "cancel" and second["ok"]:
        return None
    return first["run_id"], (second if story == "move" and second["ok"] else first)["execute_at"]


def refuse_the_older_agent(old, new, stage):
    """It is refused a folder at once, and the changelog as soon as it is given a partition."""
    shutil.copytree("a", "copy", ignore=shutil.ignore_patterns(f"{stage.settings.namespace}-*"))
    for folder, cause in (("copy", "the state folder"), ("empty", "the changelog")):
        agent = old.serve("scheduler", "--state-dir", folder)
        assert agent.await_exit() != 0
        assert re.search(f"{cause} .*has format 2.*upgrade dueline", agent.log), agent.log
    await_agents(new)


def test_a_rolling_upgrade_under_load_loses_nothing_and_keeps_every_answer_true(old, new, stage):
    old.cli("init", "--partitions", 4)
    key = old.new_key()
    agents = {name: old.serve("scheduler", "--state-dir", name) for name in "ab"}
    history, gateway, worker = old.serve("history"), old.serve("gateway", "--port", 0), old.serve("worker", "tasks:app")
    await_agents(old)
    consumer, client = old.start("consumer"), old.start("traffic", "old")
    api = api_of(stage, gateway, key)
    api.create("ticks", every_ms=TICK_MS, misfire="run_all").raise_for_status()
    over_http = []

    def go_on():
        """Each mix of versions carries traffic before the next step."""
        over_http.append(task_id := f"http-{len(over_http)}")
        api.create(task_id, delay_ms=500).raise_for_status()
        await_traffic("old", client, consumer, worker)

    go_on()
    for agent in agents.values():
        agent.stop()
    new.cli("init")
    stage.agents += [*agents.values(), *(new.serve("scheduler", "--state-dir", name) for name in agents)]
    await_agents(new)
    go_on()
    refuse_the_older_agent(old, new, stage)
    go_on()

    history.stop()
    stage.agents += [history, new.serve("history").await_log("Keeping history")]
    go_on()
    assert api.get("/v1/tasks").status_code == 503
    gateway.await_log("has a schema from a later version")

    stage.agents += [gateway, new.serve("gateway", "--port", 0)]
    api = api_of(stage, stage.agents[-1], key)
    gateway.stop()
    go_on()
    assert api.items("/v1/tasks")

    stage.agents += [worker, new.serve("worker", "tasks:app").await_log("Worker")]
    worker.stop_or_kill()
    worker = stage.agents[-1]
    go_on()

    new_client = new.start("traffic", "new")
    await_traffic("new", new_client, consumer, worker)
    for name, program in (("old", client), ("new", new_client)):
        Path(f"{name}.stop").touch()
        assert program.await_exit() == 0, program.log
    assert stage.client.pause("ticks")
    audit(stage, api, over_http)
    assert {(old.owns(each["code"]), new.owns(each["code"])) for each in notes_of("attempts")} == {
        (True, False),
        (False, True),
    }


def audit(stage, api, over_http):
    sent = notes_of("old") + notes_of("new")
    promised = {each["task_id"]: promised_by(each) for each in sent}
    states = (
        {
            each["task_id"]: "canceled"
            if promised[each["task_id"]] is None
            else ("emitted", "succeeded")[each["is_handled"]]
            for each in sent
        }
        | dict.fromkeys(over_http, "emitted")
        | {"ticks": "paused"}
    )
    assert {"canceled", "emitted", "succeeded"} <= set(states.values())

    def listed():
        return sorted((each["task_id"], each["state"]) for each in api.items("/v1/tasks", limit=1_000))

    eventually(lambda: listed() == sorted(states.items()), what=lambda: set(listed()) ^ set(states.items()))
    on_topic = stage.values(stage.names.executions())
    eventually(lambda: len(notes_of("executions")) >= len(on_topic))
    read = notes_of("executions")
    assert sorted(each["run_id"] for each in read) == sorted(each["run_id"] for each in on_topic)

    fired = read + notes_of("attempts")
    assert [each for each in fired if each["began_at"] < each["execute_at"]] == []
    assert Counter(
        (each["task_id"], each["run_id"], each["execute_at"]) for each in fired if each["task_id"] in promised
    ) == Counter((task_id, *promise) for task_id, promise in promised.items() if promise)
    assert sorted(each["task_id"] for each in read if each["task_id"] in over_http) == sorted(over_http)
    payloads = {each["task_id"]: each["payload"] for each in sent}
    assert [each for each in read if each["payload"] != payloads.get(each["task_id"])] == []
    for task_id in (task_id for task_id, state in states.items() if state == "succeeded"):
        attempts = eventually(lambda: api.items(path_of(task_id, "/executions")))  # noqa: B023
        assert [(each["state"], each["result"]) for each in attempts] == [("succeeded", payloads[task_id])]

    schedule = stage.client.get("ticks")
    times = sorted(each["execute_at"] - schedule.created_at for each in read if each["task_id"] == "ticks")
    assert times == [TICK_MS * number for number in range(1, schedule.runs + 1)]
    assert schedule.runs > len(over_http)

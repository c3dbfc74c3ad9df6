"""What a partition's report says of workers, and what `status`, the verdict and the metrics make of it."""

from dueline_agents.admin import concerns
from dueline_topics.messages import Activity, Credit, HandlerSettings, RunningAttempt, WorkerUpdate
from dueline_topics.names import WORKER_ADDRESS
from tests.support.core_tester import HOUR
from tests.unit.core.test_declarations import SECOND, Cluster, manifest

SHOP = manifest(charge=HandlerSettings(), remind=HandlerSettings(queue="mail"))
BOTH = ("default", "mail")


def report_of(core, about=None):
    core.append({"type": "inspect", "reply_to": "me", "about": about}, core.now)
    return core.run().replies[-1]["report"]


def found_in(core):
    core.tick(core.now)
    queues = core.partition.queue_reports(core.now)
    return [(each.level, str(each)) for each in concerns.of_queues(queues, core.now)]


def test_a_worker_that_dies_on_an_idle_system_is_missed_within_ten_seconds_and_for_a_day():
    core = Cluster()
    core.join("a", SHOP, queues=BOTH)
    core.wait(60 * SECOND)
    assert found_in(core) == []
    del core.workers["a"]
    core.wait(10 * SECOND + 1)
    missed = [("warn", f"no worker serves the queue `{queue}`") for queue in BOTH]
    assert found_in(core) == missed
    core.wait(23 * HOUR)
    assert found_in(core) == missed
    core.wait(2 * HOUR)
    assert found_in(core) == []


def test_a_queue_that_a_later_version_has_dropped_is_not_missed_and_a_handler_that_it_has_dropped_is_named():
    core = Cluster()
    core.join("old", SHOP, queues=BOTH)
    core.wait(SECOND)
    core.join("new", manifest(charge=HandlerSettings()), room=5)
    core.leave("old")
    core.wait(15 * SECOND)
    assert (found_in(core), [each["name"] for each in report_of(core, "handlers")["handlers"]]) == ([], ["charge"])
    core.send("schedule", "t", core.now, queue="default", target={"type": "handler", "name": "remind"})
    core.update("new", 5)
    core.wait(5 * SECOND)
    assert found_in(core) == [("bad", "no worker of the queue `default` has the handler `remind`, with 1 task due")]


def test_a_new_owner_of_the_partition_misses_no_worker_before_they_have_had_time_to_report():
    core = Cluster()
    core.join("a", SHOP, queues=BOTH)
    core.wait(60 * SECOND)
    core.restart()
    assert found_in(core) == []


def test_a_worker_that_reads_offers_counts():
    core = Cluster()
    for task_id in "ab":
        core.send("schedule", task_id, core.now, target={"type": "handler", "name": "work"})
    core.wait(11 * SECOND)
    assert found_in(core) == [("bad", "no worker serves the queue `default`, with 2 tasks due")]
    core.send("start", "a", core.now, run_id=core.ask("get", "a", core.now)["task"]["run_id"], worker="java")
    assert found_in(core) == [("bad", "the queue `default` is 11s behind, with 1 task due")]


def test_the_report_of_many_busy_workers_names_each_and_fits_in_a_record():
    core = Cluster()
    longest = [RunningAttempt("default", "🙂" * 200, "handler work", 5)] * 20
    for number in range(300):
        name, credits = f"w{number}", [Credit("default", 0, 0, 0, 0)]
        core.append(WorkerUpdate(WORKER_ADDRESS + name, name, 0, credits, activity=Activity(30, 25, longest)), core.now)
    core.run()
    core.now += SECOND
    workers = report_of(core, "workers")["at_work"]
    assert (len(workers), workers[0]["longest"][0][3], workers[-1]["longest"]) == (300, 1_005, [])
    assert sum(len(each["longest"]) for each in workers) * 830 < 700_000

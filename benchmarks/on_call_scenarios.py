"""The dashboard with a million tasks in history, and retrying many at once."""

import os
import re
import subprocess
import time
from random import Random

from benchmarks.api_scenarios import fill, history_in, on_store, start_gateway
from benchmarks.rig import DAY_MS, now_ms
from dueline_agents.history import TaskFilter
from tests.support.api import Api
from tests.support.processes import eventually

_TRACEBACK = 'Traceback (most recent call last):\n  File "/app/shop.py", line 1, in {}\n    x\n{}: no\n'


def dashboard(rig, store, count=1_000_000):
    """A tenth of the tasks are due within a day. The others ended within a week, and one in twenty of those failed.

    Each figure is the worst of five requests, a second apart for the pages that are cached.
    """
    rig.start_agent()
    rig.start_worker()
    history, flags = history_in(rig, store)
    chance, began_ms = Random(1), int(now_ms())

    def event(number):
        handler, tags = f"h{chance.randrange(20)}", {"hotel": str(chance.randrange(1_000)), "kind": f"k{number % 2}"}
        fields = {
            "type": "scheduled",
            "task_id": os.urandom(16).hex(),
            "run_id": f"{began_ms:x}-0-{number:x}",
            "revision": 1,
        }
        fields |= {"tenant": "default", "queue": chance.choice(("default", "mail")), "priority": 0, "tags": tags}
        fields |= {"target": {"type": "handler", "name": handler}, "work": f"handler {handler}"}
        if number % 10 == 0:
            return fields | {"state": "pending", "at": began_ms, "execute_at": began_ms + chance.randrange(DAY_MS)}
        at_ms = began_ms - 7 * DAY_MS * (count - number) // count
        fields |= {"state": "succeeded", "at": at_ms, "execute_at": at_ms, "started_at": at_ms - 20, "attempt": 1}
        error = _TRACEBACK.format(handler, chance.choice(("KeyError", "OSError")))
        return fields | ({"state": "failed", "error": error} if chance.random() < 0.05 else {})

    def ending(event):
        """Only failures, and what ended in the last hour, show on more pages than the lists."""
        is_shown = event["state"] == "failed" or (event["state"] == "succeeded" and event["at"] > began_ms - 3_600_000)
        return is_shown and event | {"type": event["state"], "outcome": event["state"], "revision": 3}

    fill(history, count, event, ending)
    rig.send(1_000, None, cron="0 3 * * *")
    rig.send(1_000, now_ms(), priority="wrong")
    rig.serve("history", rig.command("history", *flags))
    lasts = rig.last_on_each_partition()
    api = rig.enter_context(Api(f"http://127.0.0.1:{start_gateway(rig, *flags)}"))
    eventually(lambda: api.get("/readyz").is_success and "data-pending" not in api.get("/").text)

    def worst_ms(path):
        times_ms = []
        for _ in range(5):
            times_ms.append(api.get(path).raise_for_status().elapsed.total_seconds() * 1000)
            time.sleep(1 if path in ("/", "/handlers") else 0)
        return max(times_ms)

    filters = (
        *(
            "",
            "prefix=ab",
            "state=failed",
            "state=failed&state=pending&handler=h7",
            "tag=hotel=7",
            "tag=kind=k1&queue=mail",
        ),
        *("since=1h&until=30m", "since=2d&until=1d&state=failed&handler=h7", "state=expired&queue=mail&tag=kind=k0"),
        f"cause={history.failure_groups(None, 1)[0].cause}",
    )
    pages = ("/", "/?span=7d", "/handlers", "/workers", "/schedules", "/failures", "/refused?prefix=a", "/new")
    paths = (*pages, f"/tasks/{lasts[0]}", *(f"/tasks?{each}" for each in filters))
    return {f"{re.sub('cause=.*', 'cause=ID', path)}, ms": worst_ms(path) for path in paths}


def retry_all(rig, store, count=100_000):
    """`dueline retry --all`, from its start to its end, while a worker runs them again and history follows."""
    rig.start_agent()
    rig.start_worker("--concurrency", 500)
    history, flags = history_in(rig, store)
    rig.serve("history", rig.command("history", *flags))
    rig.send(count, now_ms(), target={"type": "handler", "name": "give_up"})
    eventually(lambda: sum(each.count for each in history.failure_groups(None, 9)) == count, 600, pause_s=1)
    assert history.tasks(TaskFilter(state="failed"), None, 1).items
    url, started = f"http://127.0.0.1:{start_gateway(rig, *flags)}", time.perf_counter()
    said = subprocess.check_output(rig.command("retry", "--all", "--yes", "--url", url), text=True)
    assert said == f"Retried {count:,} tasks\n", said
    return {"s": time.perf_counter() - started}


SCENARIOS = tuple(on_store(each, store) for each in (dashboard, retry_all) for store in ("sqlite", "postgresql"))

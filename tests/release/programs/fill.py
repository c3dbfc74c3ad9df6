"""Stores tasks of every kind and in every state. It prints their ids, by tenant."""

import json
import sys
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from msgspec import Raw

from dueline import Client, Message, Retry, Script, Webhook

receiver, topic, traceparent = sys.argv[1:]
LATER = datetime(2099, 1, 31, 9, tzinfo=UTC)
PAYLOAD = Raw('{"amount":12345678901234567.89,"name":"Zoë"}'.encode())
# No two of these numbers are equal, so that fields which trade places show.
ATTEMPTS = {"retry": Retry(max_attempts=7, initial_ms=3_600_001, max_ms=7_200_002), "timeout": 901, "lease": 602}
client, ids = Client(timeout=60), defaultdict(list)


def store(task_id, **fields):
    assert client.schedule(task_id, **fields), task_id
    ids[fields.get("tenant", "default")].append(task_id)


def await_state(task_id, state):
    while (task := client.get(task_id)).state != state and [run.state for run in task.open_runs] != [state]:
        time.sleep(0.02)


waiting = {"execute_at": LATER, "priority": 3, "payload": PAYLOAD, "start_within": 86_404, "traceparent": traceparent}
store("plain", **waiting)
store("plain", tenant="acme", queue="mail", **waiting)
store("handler", handler="echo", **waiting, **ATTEMPTS)
store("webhook", target=Webhook(f"{receiver}/hook?k=v", "PUT", {"X-Key": "sesame"}), **waiting, **ATTEMPTS)
store("script", target=Script("greet", ["a b", "c"]), **waiting, **ATTEMPTS)
store("message", target=Message(topic, "7", {"kind": "expiry"}), **waiting)
store("keyed", execute_at=LATER, idempotency_key="first")
assert not client.schedule("keyed", execute_at=LATER, idempotency_key="second")
assert not client.schedule("keyed", tenant="default", idempotency_key="third")
store("canceled", execute_at=LATER)
assert client.cancel("canceled")

assert client.pause_queue("held")
store("held-low", queue="held", priority=1)
store("held-high", queue="held", priority=2)

policy = {"max_runs": 5, "jitter": 11, "overlap": "buffer", "misfire": "run_all", "end_at": LATER}
store("zoned", cron="30 2 29 2 *", timezone="Europe/Berlin", payload=PAYLOAD, **policy)
store("interval", every=timedelta(days=1), start_at=LATER)
store("paused", every=timedelta(days=2))
assert client.pause("paused")
# It fires on the hour, and in one of these zones that is a quarter of an hour away or more.
store("long-step", cron="*/90 * * * *", timezone="UTC" if datetime.now(UTC).minute < 45 else "Asia/Kolkata")
store("open-run", every=timedelta(days=3), handler="wait_for_go", **ATTEMPTS)
assert client.trigger("open-run")

store("emitted", idempotency_key="first")
store("succeeded", handler="echo", payload=PAYLOAD)
store("running", handler="wait_for_go", **ATTEMPTS)
store("failed", handler="fail_until_go", payload=True)
store("retry_wait", handler="fail_until_go", payload=False, **ATTEMPTS)
for state in ("emitted", "succeeded", "running", "failed", "retry_wait"):
    await_state(state, state)
await_state("open-run", "running")
print(json.dumps(ids))

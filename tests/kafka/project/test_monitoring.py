import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.multiprocess import MultiProcessCollector

from dueline import Retry
from dueline_agents.local.broker import LocalBroker
from dueline_topics import partition_of
from tests.support.api import Api, start_gateway, start_history
from tests.support.processes import DUELINE, eventually
from tests.support.receiver import Receiver
from tests.support.scraping import MONITORED, Scraper
from tests.support.stage import Stage

TRACED_CALLER = """
import sys
from opentelemetry import trace
from dueline import Client
from dueline import Retry
from dueline._telemetry import tracing

tracing.export_if_asked()
with Client(*sys.argv[1:], timeout=60) as client, trace.get_tracer("shop").start_as_current_span("checkout"):
    client.schedule("traced", handler="fail_once", retry=Retry(initial_ms=0))
"""
COUNTING_APP = """
from prometheus_client import Counter
from dueline import App

app, sales = App(), Counter("shop_sales", "What the shop has sold.", ["item"])

@app.handler()
def sell():
    sales.labels("hat").inc()
"""


def test_metrics_equal_the_true_counts_of_a_known_run(stage, monkeypatch):
    monkeypatch.setenv("DUELINE_LOG_FORMAT", "json")
    agent, client = stage.init(2).start_agent("a", *MONITORED), stage.client
    servers = [agent, stage.start_worker(*MONITORED), start_history(stage, *MONITORED)]
    scheduler, worker, history = map(Scraper, servers)

    stage.schedule_many(300, span_ms=500)
    stage.schedule_many(40, prefix="later", start_ms=3_600_000, queue="mail")
    stage.write([{"type": "cancel", "task_id": f"later{number}"} for number in (0, 1, 2, 2, 99)])
    stage.write([{"type": "schedule", "task_id": "later5"}, {"type": "schedule"}, {"type": "x" * 99}])
    astray = json.dumps({"type": "schedule", "task_id": "astray"})
    stage.producer.produce(stage.names.commands, astray, "astray", 1 - partition_of("astray", 2))
    stage.producer.flush()
    client.schedule("mended", handler="fail_once", retry=Retry(initial_ms=0))
    client.schedule("broken", handler="fail_until_mended", payload="x", retry=Retry(max_attempts=3, initial_ms=0))
    assert [client.wait(each).state for each in ("mended", "broken")] == ["succeeded", "failed"]
    client.pause_queue("held")
    stage.schedule_many(7, prefix="held", queue="held")
    client.schedule("lost", handler="stuck", lease=2, retry=Retry(max_attempts=1))
    eventually(lambda: worker.total("worker_running") == 1)
    assert [worker.total("worker_attempt_seconds_count", outcome=each) for each in ("succeeded", "failed")] == [1, 4]
    eventually(lambda: [each.checks() for each in (scheduler, worker, history)] == [(200, 200)] * 3)
    servers[1].kill()
    assert client.wait("lost").state == "failed"
    stage.await_executions(301)

    expected = [
        ("commands_total", {"type": "schedule", "outcome": "ok"}, 351),
        ("commands_total", {"type": "cancel", "outcome": "ok"}, 3),
        *(("commands_total", {"outcome": each}, 1) for each in ("already_exists", "already_finished")),
        ("commands_total", {"type": "cancel", "outcome": "not_found"}, 1),
        ("commands_total", {"outcome": "invalid"}, 2),
        ("forwarded_commands_total", {}, 1),
        ("events_total", {"type": "emitted"}, 301),
        ("lateness_seconds_count", {}, 304),
        ("attempts_total", {"outcome": "succeeded"}, 1),
        ("attempts_total", {"outcome": "failed"}, 4),
        ("reaped_leases_total", {}, 1),
        ("failed_runs_total", {}, 2),
        ("tasks", {"queue": "mail", "condition": "waiting"}, 37),
        ("tasks", {"queue": "held", "condition": "due"}, 7),
        ("tasks", {"condition": "failed"}, 2),
        ("queue_paused", {}, 1),
        ("partitions", {"condition": "running"}, 2),
        ("recovery_seconds_count", {}, 2),
    ]

    def wrong():
        return [(*each, got) for each in expected if (got := scheduler.total(each[0], **each[1])) != each[2]]

    eventually(lambda: not wrong(), 20, wrong)
    assert scheduler.total("oldest_due_seconds", queue="held") > 1
    records = len(stage.messages(stage.names.events)) + len(stage.messages(stage.names.rejected))
    eventually(lambda: history.total("history_records_total") == records)

    lines = [json.loads(line) for server in servers for line in server.log.splitlines()]
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert {line["attempt"] for line in lines if line.get("task_id") == "broken" and line["logger"] == "root"} == {
        1,
        2,
        3,
    }


def test_an_applications_folder_for_metrics_is_left_to_its_handlers(stage, monkeypatch):
    (folder := Path("shared").absolute()).mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    Path("shop.py").write_text(COUNTING_APP)
    servers = [
        stage.init(1).start_agent("a", *MONITORED),
        stage.serve([*DUELINE, "worker", "shop:app", *stage.flags, *MONITORED]),
        start_history(stage, *MONITORED),
    ]
    scheduler, worker, history = scrapers = list(map(Scraper, servers))
    stage.client.schedule("a", handler="sell")
    assert stage.client.wait("a", timeout=60).state == "succeeded"
    eventually(lambda: scheduler.total("partitions", condition="running") == 1, 20)
    eventually(lambda: history.total("history_records_total"))
    assert (worker.total("worker_slots"), worker.total("worker_attempt_seconds_count")) == (16, 1)
    pages = [each.get("/metrics").text for each in scrapers]

    for processes in (1, 2):
        gateway, url = start_gateway(stage, "--processes", processes)
        gateway.await_log("Listening", processes)
        for _ in range(20):
            with Api(url) as api:  # A new connection each time, for any of the processes to take.
                api.get("/v1/tasks/a")
        with Api(url) as api:
            pages.append(api.get("/metrics").text)
        assert 'seconds_count{route="get_task",status="200"} 20.0' in pages[-1]

    assert ["shop_sales_total{" in page for page in pages] == [False] * 5
    kept = [sample for family in MultiProcessCollector(None, folder).collect() for sample in family.samples]
    assert [(each.name, each.value) for each in kept] == [("shop_sales_total", 1)]


def test_an_aborted_transaction_counts_nothing(stage):
    scheduler = Scraper(stage.init(2).start_agent("a", *MONITORED, fault=["before_sending", "INTRUSION"]))
    stage.assert_each_fired_once(stage.schedule_many(500, start_ms=1_000, span_ms=3_000))
    assert len(stage.messages(stage.names.executions(), "read_uncommitted")) > 500
    assert scheduler.total("transactions_total", outcome="aborted") >= 1
    counts = [("commands_total", "schedule"), ("events_total", "emitted")]
    assert [scheduler.total(name, type=kind) for name, kind in counts] == [500, 500]
    assert scheduler.total("lateness_seconds_count") == 500


def test_without_kafka_processes_are_alive_and_not_ready(tmp_path):
    with LocalBroker(tmp_path / "kafka") as broker, Stage(broker.address, tmp_path) as stage:
        stage.init(1)
        history = start_history(stage, *MONITORED)
        servers = [stage.start_agent("a", *MONITORED), stage.start_worker(*MONITORED), history.await_log("Keeping")]
        scheduler, *_ = scrapers = list(map(Scraper, servers))
        for status, pause in [(503, signal.SIGSTOP), (200, signal.SIGCONT)]:
            os.kill(broker.pid, pause)
            eventually(lambda status=status: {each.checks() for each in scrapers} == {(200, status)})
            eventually(lambda status=status: scheduler.total("partitions", condition="running") == (status == 200))
        assert ["WARNING" in each.log for each in servers] == [True] * 3


def test_a_trace_leads_from_the_call_to_each_attempt(stage, monkeypatch):
    collector = stage.enter_context(Receiver())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
    stage.init(1).start_agent()
    stage.start_worker()
    subprocess.run([sys.executable, "-c", TRACED_CALLER, stage.settings.brokers, stage.settings.namespace], check=True)
    with Api(start_gateway(stage)[1]) as api:
        headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
        api.post("/v1/tasks", json={"target": {"type": "handler", "name": "work"}, "payload": [0]}, headers=headers)

    def spans():
        requests = [ExportTraceServiceRequest.FromString(each.body) for each in collector.requests]
        scopes = [scope for each in requests for part in each.resource_spans for scope in part.scope_spans]
        return sorted((span for scope in scopes for span in scope.spans), key=lambda span: span.start_time_unix_nano)

    names = {"checkout": 1, "schedule": 2, "run fail_once": 2, "run work": 1}
    eventually(lambda: Counter(span.name for span in spans()) == names, what=spans)
    over_http = [span for span in spans() if span.trace_id.hex() == "ab" * 16]
    assert [span.parent_span_id for span in over_http] == [b"\xcd" * 8, over_http[0].span_id]
    checkout, schedule, *attempts = (span for span in spans() if span not in over_http)
    assert schedule.parent_span_id == checkout.span_id
    assert [(span.parent_span_id, span.links[0].span_id) for span in attempts] == [(schedule.span_id,) * 2] * 2
    assert [span.status.code for span in attempts] == [attempts[0].status.STATUS_CODE_ERROR, 0]

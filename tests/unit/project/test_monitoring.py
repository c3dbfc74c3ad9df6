import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import REGISTRY

from dueline import Run
from dueline._telemetry import health, metrics, tracing
from dueline_topics.messages.targets import HandlerTarget
from tests.support import ROOT
from tests.support.receiver import Receiver

ALERTS = ROOT / "monitoring/alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "monitoring/grafana.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
LATENESS = 'dueline_lateness_seconds_bucket{{queue="q",le="{}"}}'.format

# For each alert and series: its values while all is well, and in trouble. `a+b` begins at a, and grows by b a minute.
STORIES = {
    "NoAgent": {"up": ("1", "1"), 'dueline_partitions{condition="running"}': ("4", "_")},
    "PartitionsNotRunning": {
        "dueline_layout_partitions": ("4", "4"),
        'dueline_partitions{condition="running"}': ("4", "3"),
    },
    "NoStandby": {"dueline_partitions_without_standby": ("0", "2")},
    "NoWorker": {'dueline_queue_concern{queue="q",kind="no_worker"}': ("_", "1")},
    "TasksExpiring": {'dueline_queue_concern{queue="q",kind="expiring"}': ("_", "1")},
    "HistoryStopped": {"dueline_history_stopped": ("0", "1")},
    "CommandLag": {"dueline_command_lag_seconds": ("1", "30")},
    "QueueBehind": {
        'dueline_oldest_due_seconds{queue="q"}': ("90", "90"),
        'dueline_queue_paused{queue="q"}': ("1", "0"),
    },
    "TasksLate": {
        LATENESS("10.0"): ("0+995", "0+900"),
        LATENESS("60.0"): ("0+1000", "0+1000"),
        LATENESS("+Inf"): ("0+1000", "0+1000"),
    },
    "QueuePaused": {
        'dueline_tasks{queue="q",condition="due"}': ("5", "5"),
        'dueline_queue_paused{queue="q"}': ("0", "1"),
    },
    "LeasesReaped": {"dueline_reaped_leases_total": ("7", "7+1")},
    "RunsFailed": {"dueline_failed_runs_total": ("7", "7+1")},
    "HandlersCrashing": {"dueline_worker_process_deaths_total": ("0+0.1", "0+1")},
    "TransactionsFailing": {
        'dueline_transactions_total{outcome="committed"}': ("0+99", "0+99"),
        'dueline_transactions_total{outcome="failed"}': ("0+0.1", "0+1"),
    },
    "CommandsRefused": {
        'dueline_commands_total{outcome="already_exists"}': ("0+9", "0"),
        'dueline_commands_total{outcome="invalid"}': ("3", "3+1"),
    },
    "CommandsForwarded": {"dueline_forwarded_commands_total": ("9", "9+1")},
    "HistoryBehind": {"dueline_history_lag_seconds": ("20", "400")},
    "HistoryIncomplete": {"dueline_history_gaps_total": ("0", "1")},
    "GatewayErrors": {
        'dueline_gateway_request_seconds_count{status="409"}': ("0+999", "0+999"),
        'dueline_gateway_request_seconds_count{status="503"}': ("0+1", "0+50"),
    },
    "ProcessDown": {"up": ("1", "0")},
}


def promtool(*arguments):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool: `apt-get install prometheus`, or `brew install prometheus`")
    ended = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def in_job(series):
    return series.replace("{", '{job="dueline",') if "{" in series else series + '{job="dueline"}'


def test_each_alert_fires_in_trouble_and_only_then():
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": in_job(name), "values": f"{each[firing]}x70"} for name, each in story.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{rule["alert"]}",alertstate="firing"}}) or vector(0)',
                    "eval_time": "65m",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }
            ],
        }
        for rule in RULES
        for story in [STORIES[rule["alert"].removeprefix("Dueline")]]
        for firing in (0, 1)
    ]
    Path("tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", "tests.yml")


def test_grafanas_queries_are_valid():
    rules = [{"record": f"query{n}", "expr": re.sub(r"\$__\w+", "5m", each)} for n, each in enumerate(QUERIES)]
    Path("rules.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", "rules.yml")


def test_alerts_panels_and_docs_name_the_metrics_that_exist():
    for role in (metrics.SchedulerMetrics, metrics.WorkerMetrics, metrics.HistoryMetrics, metrics.GatewayMetrics):
        role()
    suffixes = {"counter": "_total"}
    names = {each.name + suffixes.get(each.type, "") for each in REGISTRY.collect() if each.name.startswith("dueline_")}
    used = re.findall(r"(dueline_\w+?)(?:_bucket|_count)?\b", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)]))
    assert set(used) <= names == set(re.findall(r"`(dueline_\w+)`", (ROOT / "docs/monitoring.md").read_text()))


def test_the_runbook_has_an_entry_for_each_alert():
    entries = re.findall(r"^## (Dueline\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert [(rule["alert"], rule["annotations"]["runbook"]) for rule in RULES] == [
        (each, f"docs/runbook.md#{each.lower()}") for each in entries
    ]


def test_a_loop_that_has_stopped_turning_is_not_alive():
    with health.Liveness("loop") as liveness:
        assert (health.why_not_alive(), health.why_not_ready()) == ([], ["loop: it is starting"])
        liveness.beat()
        assert health.why_not_ready() == []
        liveness.beat_at_s -= 61
        assert health.why_not_alive() == health.why_not_ready() == ["loop: its loop has not turned for 60 s"]


def test_an_attempt_long_after_its_call_begins_a_trace_that_links_back(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    run = Run("a", f"{int(time.time() - 3_600) * 1000:011x}-0-0", 1, 0, "default", f"00-{1:032x}-{2:016x}-01")
    with tracing.attempting(HandlerTarget("work"), run):
        pass
    [span] = exporter.get_finished_spans()
    assert (span.parent, [(each.context.trace_id, each.context.span_id) for each in span.links]) == (None, [(1, 2)])
    assert run.traceparent.startswith(f"00-{span.context.trace_id:032x}-{span.context.span_id:016x}")


def test_tracing_that_is_off_imports_nothing():
    program = (
        "import sys, dueline.worker; from dueline._telemetry import tracing; from dueline_topics import Schedule\n"
        "tracing.export_if_asked()\n"
        "with tracing.scheduling([Schedule('a')], None) as header: print(header, 'opentelemetry' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "None False\n"


TRACED = """
import os
from opentelemetry import trace
from dueline._telemetry import tracing

before = dict(os.environ)
tracing.export_if_asked()
assert os.environ == before
trace.get_tracer("shop").start_span("checkout").end()
"""


def trace_with(**variables):
    """The service names in what a collector got from a program with those variables, and the program's output."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with Receiver() as collector:
        given = {
            f"OTEL_{name}": value for name, value in {"EXPORTER_OTLP_ENDPOINT": collector.url, **variables}.items()
        }
        ended = subprocess.run([sys.executable, "-c", TRACED], env=others | given, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    parts = [
        part for each in collector.requests for part in ExportTraceServiceRequest.FromString(each.body).resource_spans
    ]
    attributes = [each for part in parts for each in part.resource.attributes]
    return [each.value.string_value for each in attributes if each.key == "service.name"], ended.stdout + ended.stderr


@pytest.mark.parametrize(
    ("variables", "services"),
    [
        ({"SDK_DISABLED": "false", "TRACES_EXPORTER": ""}, ["dueline"]),
        ({"RESOURCE_ATTRIBUTES": "team=a,service.name=my%20shop"}, ["my shop"]),
        ({"RESOURCE_ATTRIBUTES": "service.name=shop", "SERVICE_NAME": "till"}, ["till"]),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc", "EXPORTER_OTLP_TRACES_PROTOCOL": "HTTP/protobuf"}, ["dueline"]),
        ({"TRACES_EXPORTER": "None"}, []),
        ({"SDK_DISABLED": "TRUE", "EXPORTER_OTLP_PROTOCOL": "grpc"}, []),
    ],
)
def test_opentelemetrys_variables_are_obeyed_and_left_as_they_are(variables, services):
    assert trace_with(**variables) == (services, "")


@pytest.mark.parametrize(
    ("variables", "services", "output"),
    [
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, [], "OTEL_EXPORTER_OTLP_PROTOCOL is grpc"),
        ({"TRACES_EXPORTER": "zipkin, otlp"}, ["dueline"], "not exported to zipkin"),
        ({"TRACES_EXPORTER": "console"}, [], '"name": "checkout"'),
    ],
)
def test_another_exporter_or_protocol_is_used_or_named(variables, services, output):
    got_services, got_output = trace_with(**variables)
    assert (got_services, output in got_output) == (services, True), got_output

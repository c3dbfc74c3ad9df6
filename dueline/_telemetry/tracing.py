"""OpenTelemetry spans for scheduling and for attempts. Until a tracer provider is set, nothing of it is imported."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Final

from dueline._telemetry.causes import cause_of
from dueline.core import appended_ms_of
from dueline.run import Run
from dueline_topics import Schedule, TrackedTarget
from dueline_topics.messages import TRACEPARENT

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span

# Backends close a trace after minutes. An attempt that comes later begins a trace of its own, and only links back.
_SAME_TRACE_MS: Final = 60_000
_ENDPOINTS: Final = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_PROTOCOLS: Final = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_EXPORTERS: Final = {"otlp", "console"}

log = logging.getLogger("dueline")


def is_on() -> bool:
    get_provider = getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)
    return get_provider is not None and type(get_provider()).__name__ != "ProxyTracerProvider"


def export_if_asked() -> None:
    """Export spans as OpenTelemetry's variables say, unless an app has set a provider of its own."""
    if is_on() or not (names := _exporter_names()):
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ModuleNotFoundError:
        log.warning("Traces are off: to export them, install dueline with its `tracing` extra")
        return
    service = OTELResourceDetector().detect().attributes.get(SERVICE_NAME) or "dueline"
    provider = TracerProvider(resource=Resource.create({SERVICE_NAME: service}))
    for name in names:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter() if name == "otlp" else ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)


def _exporter_names() -> set[str]:
    """The exporters that are asked for and can be had. As the specification says, the others get only a warning."""
    if _choice("OTEL_SDK_DISABLED") == "true":
        return set()
    default = "otlp" if any(map(os.environ.get, _ENDPOINTS)) else "none"
    names = set((_choice("OTEL_TRACES_EXPORTER") or default).replace(",", " ").split()) - {"none"}
    for name in sorted(names - _EXPORTERS):
        log.warning("Traces are not exported to %s: OTEL_TRACES_EXPORTER may name otlp, console or none", name)
    variable = next(filter(_choice, _PROTOCOLS), None)
    if "otlp" in names and variable and (protocol := _choice(variable)) != "http/protobuf":
        log.warning("Traces are not exported by OTLP: %s is %s, and dueline has only http/protobuf", variable, protocol)
        names.remove("otlp")
    return names & _EXPORTERS


def _choice(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def scheduling(commands: Sequence[object], given: bytes | None) -> contextlib.AbstractContextManager[bytes | None]:
    """Gives the header for these commands. The span's parent is the one given, or else the current one."""
    schedules = [each for each in commands if isinstance(each, Schedule)] if is_on() else None
    return _scheduling(schedules, given) if schedules else contextlib.nullcontext(given)


@contextlib.contextmanager
def _scheduling(commands: list[Schedule], given: bytes | None) -> Iterator[bytes | None]:
    """The span is never made current, since a client's operation may be resumed in another context."""
    from opentelemetry import trace

    attributes: dict[str, str | int] = {"messaging.system": "dueline", "messaging.batch.message_count": len(commands)}
    if len(commands) == 1:
        attributes |= {"dueline.task_id": commands[0].task_id, "dueline.tenant": commands[0].tenant}
    parent = _context_of(given.decode()) if given else None
    with trace.get_tracer("dueline").start_span("schedule", parent, trace.SpanKind.PRODUCER, attributes) as span:
        header = _traceparent_of(span)
        yield header.encode() if header else given


@contextlib.contextmanager
def attempting(target: TrackedTarget, run: Run) -> Iterator[Callable[[str, str | None], None]]:
    """Only if `is_on`. The span is current, and is `run.traceparent`. Tell what it gives the outcome and error."""
    from opentelemetry import trace

    origin = _context_of(run.traceparent)
    scheduled = trace.get_current_span(origin).get_span_context()
    is_recent = time.time() * 1000 - appended_ms_of(run.run_id) < _SAME_TRACE_MS
    name = getattr(target, "name", None) or target.__struct_config__.tag
    ids = {f"dueline.{each}": getattr(run, each) for each in ("task_id", "tenant", "run_id", "attempt", "execute_at")}
    with trace.get_tracer("dueline").start_as_current_span(
        f"run {name}",
        origin if is_recent else _context_of(None),
        trace.SpanKind.CONSUMER,
        {"messaging.system": "dueline", **ids},
        [trace.Link(scheduled)] if scheduled.is_valid else [],
    ) as span:

        def note(outcome: str, error: str | None) -> None:
            span.set_attribute("dueline.outcome", outcome)
            if outcome == "failed":
                span.set_status(trace.StatusCode.ERROR, cause_of(error))

        run.traceparent = _traceparent_of(span) or run.traceparent
        yield note


def _context_of(traceparent: str | None) -> "Context":
    from opentelemetry.context import Context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({TRACEPARENT: traceparent or ""}, Context())


def _traceparent_of(span: "Span") -> str | None:
    from opentelemetry.trace import set_span_in_context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers, set_span_in_context(span))
    return headers.get(TRACEPARENT)

"""One agent run, played through a real exporter. README.md says how each sample was saved.

python scenario.py console | zipkin URL | jaeger URL | otlp URL
"""

import itertools
import json
import sys

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

BEGAN = 1_767_261_600  # 2026-01-01 10:00 UTC
TRACE = 0x0A1C0FFEE0DDBA11C0FFEE0DDBA11A7A


class ForbiddenError(Exception):
    pass


# The tool, its arguments, what it raises, and its start and end in seconds.
CALLS = [
    ("send_mail", {"to": "zoë@example.com", "text": "It left."}, TimeoutError("no answer"), 1, 31),
    ("send_mail", {"to": "zoë@example.com", "text": "It is on its way."}, None, 40, 41),
    ("send_mail", {"to": "kim@example.com", "text": "It left."}, None, 42, 43),
    *(("get_order", {"id": 7}, ForbiddenError("not yours"), at, at + 1) for at in (50, 52, 54)),
]
# One call that otel-effects recorded itself, and the probe that found its effect.
OWN = {"effect.operation.id": "op-1", "gen_ai.tool.name": "charge", "effect.tool.class": "one_shot"}
OWN_SPANS = {
    "execute_tool charge": {
        "effect.kind": "attempt",
        "effect.attempt": 1,
        "effect.transport": "no_response",
        "effect.request.hash": "h1",
        "effect.contract.settle": 0.5,
        "effect.contract.probed": True,
    },
    "probe charge": {
        "effect.kind": "probe",
        "effect.probe.authority": "authoritative",
        "effect.probe.matches": 1,
        "effect.probe.refs": ["ch_1"],
    },
}


class FixedIds(RandomIdGenerator):
    spans = itertools.count(0x00A0B0C0D0E0F001)

    def generate_trace_id(self):
        return TRACE

    def generate_span_id(self):
        return next(self.spans)


def at(seconds):
    return (BEGAN + seconds) * 10**9


def play(tracer):
    root = tracer.start_span("agent run", start_time=at(0))
    below = trace.set_span_in_context(root)
    for number, (tool, arguments, error, start, end) in enumerate(CALLS):
        attributes = {
            "openinference.span.kind": "TOOL",
            "tool.name": tool,
            "tool.id": f"call_{number}",
            "input.value": json.dumps(arguments, ensure_ascii=False),
        }
        span = tracer.start_span(tool, below, attributes=attributes, start_time=at(start))
        if error:
            raised = {"exception.type": type(error).__name__, "exception.message": str(error)}
            span.add_event("exception", raised, at(end))
            span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
        span.end(at(end))
    for start, (name, attributes) in zip((60, 62), OWN_SPANS.items(), strict=True):
        span = tracer.start_span(name, below, attributes=OWN | attributes, start_time=at(start))
        span.end(at(start + 1))
    root.end(at(70))


def exporter(kind, url=None):
    if kind == "zipkin":
        from opentelemetry.exporter.zipkin.json import ZipkinExporter

        return ZipkinExporter(endpoint=url)
    if kind == "jaeger":
        from opentelemetry.exporter.jaeger.thrift import JaegerExporter

        return JaegerExporter(collector_endpoint=url)
    if kind == "otlp":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        return OTLPSpanExporter(endpoint=url)
    return ConsoleSpanExporter()


if __name__ == "__main__":
    resource = Resource({"service.name": "post-room"})
    provider = TracerProvider(resource=resource, id_generator=FixedIds())
    provider.add_span_processor(BatchSpanProcessor(exporter(*sys.argv[1:])))
    play(provider.get_tracer("agent"))
    provider.shutdown()

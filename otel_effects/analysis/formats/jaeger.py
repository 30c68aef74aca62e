"""Jaeger's JSON, as its page downloads it and as /api/traces returns it."""

from typing import Any

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import Record
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry.span_data import SpanData, SpanEvent


def recognises(record: dict[str, Any]) -> bool:
    return "spanID" in record or "operationName" in record


def read(record: Record) -> SpanData:
    get = record.fields.get
    tags = _tags(get("tags"), "tags")
    trace = fields.hex_id(get("traceID"), fields.TRACE_ID, "traceID")
    process = get("process") or record.origin.processes.get(fields.text(get("processID")))
    start = fields.microseconds(get("startTime"), "startTime")
    return spans.span(
        service=fields.mapping(process, "a process").get("serviceName"),
        scope=spans.scope_in(tags),
        name=get("operationName"),
        id=SpanId(trace, fields.hex_id(get("spanID"), fields.SPAN_ID, "spanID")),
        parent=_parent(record.fields, trace),
        start=start / 1e6,
        end=(start + fields.microseconds(get("duration"), "duration")) / 1e6,
        attributes=tags,
        failed=tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        events=map(_event, fields.objects(get("logs"), "logs")),
    )


def _tags(value: object, name: str) -> dict[str, Any]:
    return fields.attributes((t.get("key"), t.get("value")) for t in fields.objects(value, name))


def _parent(span: dict[str, Any], trace: str) -> str | None:
    """The other kind of reference, FOLLOWS_FROM, is a link."""
    for reference in fields.objects(span.get("references"), "references"):
        same_trace = fields.text(reference.get("traceID")).lower().zfill(len(trace)) == trace
        if same_trace and reference.get("refType") == "CHILD_OF":
            return fields.parent_id(reference.get("spanID"), "a reference's spanID")
    return fields.parent_id(span.get("parentSpanID"), "parentSpanID")


def _event(log: dict[str, Any]) -> SpanEvent:
    """Jaeger puts an event's name in `event`. The older exporters put it in `message`."""
    attributes = _tags(log.get("fields"), "a log's fields")
    return SpanEvent(fields.text(attributes.get("event") or attributes.get("message")), attributes)

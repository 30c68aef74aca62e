"""What the Python SDK's ConsoleSpanExporter prints. It does not name a span's scope."""

from typing import Any

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import Record
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry.attributes import SERVICE_NAME
from otel_effects.telemetry.span_data import SpanData


def recognises(record: dict[str, Any]) -> bool:
    return "context" in record and "start_time" in record and "status" in record


def read(record: Record) -> SpanData:
    get = record.fields.get
    context = fields.mapping(get("context"), "context")
    resource = fields.mapping(get("resource"), "resource")
    status = fields.mapping(get("status"), "status")
    return spans.span(
        service=fields.mapping(resource.get("attributes", resource), "resource").get(SERVICE_NAME),
        name=get("name"),
        id=SpanId(
            fields.hex_id(context.get("trace_id"), fields.TRACE_ID, "trace_id"),
            fields.hex_id(context.get("span_id"), fields.SPAN_ID, "span_id"),
        ),
        parent=fields.parent_id(get("parent_id"), "parent_id"),
        start=fields.timestamp(get("start_time"), "start_time"),
        end=fields.timestamp(get("end_time"), "end_time") if get("end_time") else None,
        attributes=fields.attributes(fields.mapping(get("attributes"), "attributes").items()),
        failed=fields.is_error(status.get("status_code"), "status_code"),
        events=spans.events_of(get("events")),
    )

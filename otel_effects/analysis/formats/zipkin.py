"""Zipkin's v2 JSON, as exporters post it and as its API and its page give it."""

import json
import re
from contextlib import suppress
from typing import Any

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import BadRecord, Record
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry.attributes import KIND
from otel_effects.telemetry.span_data import SpanData, SpanEvent

# An annotation is one text, so each exporter packs an event into it in a way of its own:
# {"name": {...}}, "name":{...}, name: {...} or name|{...}|0.
_EVENT = re.compile(r'\{?"?([^"|:{]+)"?[|:] ?(?=\{)')


def recognises(record: dict[str, Any]) -> bool:
    return "traceId" in record and (
        "localEndpoint" in record or {"id", "duration"} <= record.keys()
    )


def read(record: Record) -> SpanData:
    get = record.fields.get
    if "binaryAnnotations" in record.fields:
        raise BadRecord("this is Zipkin's v1 JSON; export it from /api/v2")
    tags = fields.attributes(fields.mapping(get("tags"), "tags").items())
    # Zipkin lets a span lack its times. They matter only if the span is about a tool.
    untimed = get("timestamp") is None and KIND not in tags and not spans.has_tool_marker(tags)
    start = 0 if untimed else fields.microseconds(get("timestamp"), "timestamp")
    duration = get("duration")
    end = None if duration is None else (start + fields.microseconds(duration, "duration")) / 1e6
    return spans.span(
        service=fields.mapping(get("localEndpoint"), "localEndpoint").get("serviceName"),
        scope=spans.scope_in(tags),
        name=get("name"),
        id=SpanId(
            fields.hex_id(get("traceId"), fields.TRACE_ID, "traceId"),
            fields.hex_id(get("id"), fields.SPAN_ID, "id"),
        ),
        parent=fields.parent_id(get("parentId"), "parentId"),
        start=start / 1e6,
        end=end,
        attributes=tags,
        failed=tags.get("error", "false") != "false" or tags.get("otel.status_code") == "ERROR",
        events=map(_event, fields.objects(get("annotations"), "annotations")),
    )


def _event(annotation: dict[str, Any]) -> SpanEvent:
    value = fields.text(annotation.get("value"))
    if packed := _EVENT.match(value):
        with suppress(json.JSONDecodeError, RecursionError):
            attributes, _ = json.JSONDecoder().raw_decode(value, packed.end())
            return SpanEvent(packed[1], fields.attributes(attributes.items()))
    return SpanEvent(value, {})

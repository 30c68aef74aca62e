"""Langfuse's observations: from a trace's download, a table's export, the API or blob storage."""

from typing import Any

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import BadRecord, Record
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry.attributes import SERVICE_NAME
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.third_party.producers import (
    LANGFUSE_MESSAGE,
    STANDARD_ARGUMENTS,
    Row,
    rows_for,
)

_LEVELS = ("DEBUG", "DEFAULT", "WARNING", "ERROR")


def recognises(record: dict[str, Any]) -> bool:
    return "type" in record and {"traceid", "starttime"} <= _by_plain_name(record).keys()


def read(record: Record) -> SpanData:
    get = _by_plain_name(record.fields).get
    kind, level = fields.word(get("type"), "type"), fields.text(get("level")).upper()
    if kind == "tool" and level not in _LEVELS:
        raise BadRecord("level is missing or not known; export the field groups core, basic and io")
    metadata = _decoded(get("metadata"))
    metadata = metadata if isinstance(metadata, dict) else {}  # Users may put any value there.
    attributes = fields.attributes(_group(metadata, "attributes").items())
    scope = fields.text(_group(metadata, "scope").get("name"))
    if kind == "tool" and not spans.has_tool_marker(attributes):
        attributes["langfuse.observation.type"] = kind
        attributes[LANGFUSE_MESSAGE] = fields.text(get("statusmessage"))
    if rows := rows_for(attributes, scope):
        attributes = _arguments(get("input"), rows[0]) | attributes
    parent, start, end = get("parentobservationid"), get("starttime"), get("endtime")
    end = end or (start if kind == "event" else None)
    return spans.span(
        service=_group(metadata, "resourceAttributes").get(SERVICE_NAME),
        scope=scope,
        name=get("name"),
        id=SpanId(
            fields.any_id(get("traceid"), fields.TRACE_ID, "traceId"),
            fields.any_id(get("id"), fields.SPAN_ID, "id"),
        ),
        parent=fields.any_id(parent, fields.SPAN_ID, "parentObservationId") if parent else None,
        start=fields.timestamp(start, "startTime"),
        end=fields.timestamp(end, "endTime") if end else None,
        attributes=attributes,
        failed=level == "ERROR",
        exception_type=fields.raised_in(get("statusmessage")) if level == "ERROR" else None,
    )


def _arguments(captured: object, row: Row) -> dict[str, object]:
    """Langfuse moves a call's arguments to `input`. They go back to their producer's attribute."""
    if isinstance(captured, str) and captured.startswith('"'):
        captured = fields.parsed(captured)  # CSV and older exports encode text once more.
    text = fields.json_text(captured)
    if text is None or (row.arguments_event and text.startswith("[")):
        return {}  # From events, Langfuse makes a list of messages, and each has an id of its own.
    return {(*row.arguments, STANDARD_ARGUMENTS)[0]: text}


def _by_plain_name(record: dict[str, Any]) -> dict[str, Any]:
    """The page and the API write traceId. Blob storage and the Python client write trace_id."""
    return {key.replace("_", "").lower(): value for key, value in record.items()}


def _group(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """What OTLP brought is an object in the metadata, that object as text, or dotted keys."""
    whole, prefix = _decoded(metadata.get(name)), f"{name}."
    dotted = {k.removeprefix(prefix): v for k, v in metadata.items() if str(k).startswith(prefix)}
    return dotted | whole if isinstance(whole, dict) else dotted


def _decoded(value: object) -> object:
    for _ in range(2):  # CSV encodes text once more.
        value = fields.parsed(value) if isinstance(value, str) else value
    return value

"""Phoenix's spans: from its API, its page or its command, or as rows of a saved dataframe.

Phoenix keeps no resource and no scope.
"""

import math
from collections.abc import Iterator
from typing import Any

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import BadRecord, Record
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry.span_data import SpanData

_COLUMN = "attributes."
_KIND = "openinference.span.kind"
# An object under one of these names is a tool's arguments, and not a group of attributes.
_WHOLE_VALUES = ("arguments", "args", "input", "input.value", "metadata")


def recognises(record: dict[str, Any]) -> bool:
    return "context.trace_id" in record or ("context" in record and "span_kind" in record)


def read(record: Record) -> SpanData:
    row = {key: value for key, value in record.fields.items() if not _is_nan(value)}
    get = row.get
    if isinstance(get("context.trace_id"), dict):
        raise BadRecord('the dataframe is saved by column; use to_json(orient="records")')
    context = fields.mapping(get("context"), "context")
    trace, span = (context.get(key) or get(f"context.{key}") for key in ("trace_id", "span_id"))
    found = fields.mapping(get("attributes"), "attributes") | dict(_columns(row))
    attributes = dict(_flattened(fields.attributes(found.items())))
    if not spans.has_tool_marker(attributes):  # The API moves this attribute to `span_kind`.
        attributes[_KIND] = fields.word(get("span_kind") or "unknown", "span_kind").upper()
    return spans.span(
        service=None,
        name=get("name"),
        id=SpanId(
            fields.hex_id(trace, fields.TRACE_ID, "trace_id"),
            fields.hex_id(span, fields.SPAN_ID, "span_id"),
        ),
        parent=fields.parent_id(get("parent_id"), "parent_id"),
        start=fields.timestamp(get("start_time"), "start_time"),
        end=fields.timestamp(get("end_time"), "end_time") if get("end_time") else None,
        attributes=attributes,
        failed=fields.is_error(get("status_code"), "status_code"),
        events=spans.events_of(get("events")),
    )


def _is_nan(value: object) -> bool:
    """pandas has NaN for an empty cell, and `json.dumps` writes that."""
    return isinstance(value, float) and math.isnan(value)


def _columns(row: dict[str, Any]) -> Iterator[tuple[str, object]]:
    """A dataframe has a column for each attribute that OpenInference defines, and one that holds
    an object for each other prefix."""
    for column, value in row.items():
        if column.startswith(_COLUMN):
            name = column.removeprefix(_COLUMN)
            is_group = isinstance(value, str) and value.startswith("{'")
            yield name, fields.parsed(value) if is_group and name != "input.value" else value


def _flattened(group: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in group.items():
        if isinstance(value, dict) and not (prefix and (prefix + key).endswith(_WHOLE_VALUES)):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value

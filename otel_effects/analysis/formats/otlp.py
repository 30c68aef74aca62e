"""OTLP/JSON, and its dialects: Tempo's and Jaeger's with ids in base64, and Phoenix's with
protobuf's own field names."""

import base64
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic.alias_generators import to_camel

from otel_effects.analysis.formats import fields
from otel_effects.analysis.formats.spans import restored_types
from otel_effects.analysis.reading.records import MAX_DEPTH, TOO_DEEP, BadRecord, Record
from otel_effects.telemetry.attributes import KIND
from otel_effects.telemetry.otlp_json import NotOtlp, span_of
from otel_effects.telemetry.span_data import SpanData

_IDS = {"traceId": fields.TRACE_ID, "spanId": fields.SPAN_ID, "parentSpanId": fields.SPAN_ID}
_to_camel = lru_cache(256)(to_camel)


def recognises(record: dict[str, Any]) -> bool:
    return "spanId" in record or "startTimeUnixNano" in record or "start_time_unix_nano" in record


def read(record: Record) -> SpanData:
    span = camel_case(record.fields) if "span_id" in record.fields else record.fields
    for key, digits in _IDS.items():
        if isinstance(value := span.get(key), str) and value and len(value) != digits:
            span[key] = fields.hex_id(_from_base64(value, digits), digits, f"a span's {key}")
    try:
        found = span_of(span, record.origin.service, record.origin.scope)
    except NotOtlp as error:
        raise BadRecord(str(error)) from None
    if KIND in found.attributes:  # The span may have been through Jaeger.
        found.attributes = {**found.attributes, **restored_types(found.attributes, list | tuple)}
    return found


def camel_case(value: Any, depth: int = 0) -> Any:
    """An attribute's name is a value in OTLP, and never a key, so it stays as it is."""
    if depth > MAX_DEPTH:
        raise BadRecord(TOO_DEEP)
    if isinstance(value, dict):
        return {_to_camel(k): camel_case(v, depth + 1) for k, v in value.items() if v is not None}
    return [camel_case(item, depth + 1) for item in value] if isinstance(value, list) else value


def _from_base64(value: str, digits: int) -> str:
    """Base64 of 8 or 16 bytes always ends in padding, and hex never does."""
    with suppress(ValueError):
        if value.endswith("=") and len(data := base64.b64decode(value)) * 2 == digits:
            return data.hex()
    return value

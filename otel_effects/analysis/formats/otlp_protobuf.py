"""OTLP in protobuf."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData

from otel_effects.analysis.formats import fields, spans
from otel_effects.analysis.reading.records import (
    MAX_RECORD_BYTES,
    TOO_LARGE,
    BadRecord,
    Damage,
    operations_named_in,
)
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry.attributes import SERVICE_NAME
from otel_effects.telemetry.span_data import NANOSECONDS, SpanData, SpanEvent


def read_request(data: bytes, place: str) -> Iterator[SpanData | Damage]:
    try:
        request = TracesData.FromString(data)
    except DecodeError:
        cause = "not an OTLP trace request in protobuf, or nested too deeply"
        yield Damage(place, cause, operations_named_in(data))
        return
    for resource_spans in request.resource_spans:
        service = _attributes(resource_spans.resource.attributes).get(SERVICE_NAME)
        for scope_spans in resource_spans.scope_spans:
            for span in scope_spans.spans:
                try:
                    if len(data) > MAX_RECORD_BYTES and span.ByteSize() > MAX_RECORD_BYTES:
                        raise BadRecord(TOO_LARGE)
                    yield _span(span, service, scope_spans.scope.name)
                except BadRecord as error:
                    yield Damage(place, str(error), operations_named_in(span.SerializeToString()))


def _span(span: Span, service: object, scope: str) -> SpanData:
    if len(span.trace_id) != 16 or len(span.span_id) != 8:
        raise BadRecord("a span's trace id must be 16 bytes, and its span id 8")
    return spans.span(
        service=service,
        scope=scope,
        name=span.name,
        id=SpanId(span.trace_id.hex(), span.span_id.hex()),
        parent=fields.parent_id(span.parent_span_id.hex(), "a span's parent id"),
        start=span.start_time_unix_nano / NANOSECONDS,
        end=span.end_time_unix_nano / NANOSECONDS,
        attributes=_attributes(span.attributes),
        failed=span.status.code == Status.STATUS_CODE_ERROR,
        events=(SpanEvent(event.name, _attributes(event.attributes)) for event in span.events),
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> object:
    """Protobuf's own limit on nesting bounds the recursion."""
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if kind == "bytes_value":  # As OTLP/JSON has it, so that both forms hash alike.
        return base64.b64encode(value.bytes_value).decode()
    return getattr(value, kind) if kind else None

"""Spans from an OTLP/protobuf request, decoded one at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otel_effects.core.evidence import SpanId
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.otlp_json import NotOtlp
from otel_effects.telemetry.span_data import NANOSECONDS, SpanData, SpanEvent
from otel_effects.telemetry.third_party.producers import ARGUMENT_EVENTS, MARKERS, TABLE
from otel_effects_processor.receiver import wire
from otel_effects_processor.receiver.attributes import AttributeCache, RawSpan, as_dict
from otel_effects_processor.receiver.errors import Cause, RequestRefused
from otel_effects_processor.receiver.payload import OnBadSpan

# A key is stored as plain text, so a span that mentions no marker need not be parsed.
_KIND = names.KIND.encode()
_MARKER = re.compile("|".join(map(re.escape, sorted(MARKERS))).encode())
# Plain searches are quicker than `_MARKER`, and every marker's value holds one of these few texts.
_VALUES = {row.marker[1].encode() for row in TABLE}
_WORDS = [value for value in _VALUES if not any(other in value for other in _VALUES - {value})]
_RUN_SPANS, _RUN_BYTES = 256, 128 * 1024
_ERROR = Status.STATUS_CODE_ERROR
# Field numbers. ResourceSpans and ScopeSpans each hold their origin (a resource, a scope) in field
# 1, and their members (scopes, spans) in field 2.
_RESOURCE_SPANS, _ORIGIN, _MEMBERS = 1, 1, 2
_OPERATION_ID = names.OPERATION_ID.encode()


def read_protobuf(body: bytes, on_bad_span: OnBadSpan) -> Iterator[SpanData | None]:
    cache = AttributeCache()
    try:
        for resource_spans in wire.parts(memoryview(body), _RESOURCE_SPANS):
            resource = wire.parse(Resource, wire.merged(resource_spans, _ORIGIN))
            name = as_dict(resource.attributes).get(names.SERVICE_NAME)
            service = name if name and isinstance(name, str) else names.UNKNOWN_SERVICE
            for scope_spans in wire.parts(resource_spans, _MEMBERS):
                scope = wire.parse(InstrumentationScope, wire.merged(scope_spans, _ORIGIN)).name
                for run in _runs(wire.parts(scope_spans, _MEMBERS)):
                    spans = []
                    for data in run:
                        try:
                            spans.append(_read_span(data.tobytes(), service, scope, cache))
                        except NotOtlp as fault:
                            fault.attributes = _operation_id(data)
                            on_bad_span(fault)
                    yield from spans
    except DecodeError:
        raise RequestRefused(Cause.INVALID, "the body is not an OTLP trace request") from None


def _runs(spans: Iterator[memoryview]) -> Iterator[list[memoryview]]:
    """Decoding a run of spans before any is used keeps the decoder in the CPU's caches, which
    makes ingest a tenth faster. The limits bound the memory that a run takes."""
    run, size = [], 0
    for span in spans:
        run.append(span)
        size += len(span)
        if size >= _RUN_BYTES or len(run) == _RUN_SPANS:
            yield run
            run, size = [], 0
    yield run


def _operation_id(span: memoryview) -> dict[str, object]:
    """The attribute that names a bad span's operation, if it can be read."""
    with suppress(DecodeError):
        for pair in wire.parts(span, Span.ATTRIBUTES_FIELD_NUMBER):
            with suppress(DecodeError):
                if _OPERATION_ID in (data := bytes(pair)):
                    found = as_dict([wire.parse(KeyValue, data)])
                    if names.OPERATION_ID in found:
                        return found
    return {}


def _read_span(data: bytes, service: str, scope: str, cache: AttributeCache) -> SpanData | None:
    if data.find(_KIND) < 0 and not _may_be_a_tool_span(data):
        return None
    try:
        span = wire.parse(RawSpan, data, Span)
        attributes = dict(map(cache.__getitem__, span.attributes[:]))
    except wire.TooManyValues:
        raise NotOtlp(f"a span has more than the limit of {wire.MAX_VALUES} values") from None
    except DecodeError:
        raise NotOtlp("a span is not valid protobuf, or is nested too deeply") from None
    if names.KIND not in attributes and attributes.keys().isdisjoint(MARKERS):
        return None
    trace_id, span_id = span.trace_id, span.span_id
    if len(trace_id) != 16 or len(span_id) != 8:
        raise NotOtlp("a span's trace id must be 16 bytes, and its span id 8")
    events = span.events
    return SpanData(
        service=service,
        scope=scope,
        name=span.name,
        id=SpanId(trace_id.hex(), span_id.hex()),
        parent=span.parent_span_id[:8].hex() or None,
        start=span.start_time_unix_nano / NANOSECONDS,
        end=span.end_time_unix_nano / NANOSECONDS,
        attributes=attributes,
        failed=span.status.code == _ERROR,
        exception_type=_exception_type(events) if events else None,
        events=_argument_events(events) if events else (),
    )


def _may_be_a_tool_span(data: bytes) -> bool:
    for word in _WORDS:
        if data.find(word) >= 0:
            return _MARKER.search(data) is not None
    return False


def _argument_events(events: Iterable[Span.Event]) -> tuple[SpanEvent, ...]:
    wanted = (event for event in events if event.name in ARGUMENT_EVENTS)
    return tuple(SpanEvent(event.name, as_dict(event.attributes)) for event in wanted)


def _exception_type(events: Iterable[Span.Event]) -> str | None:
    exceptions = [event for event in events if event.name == "exception"]
    raised = as_dict(exceptions[-1].attributes).get("exception.type") if exceptions else None
    return raised if raised and isinstance(raised, str) else None

"""Spans from the OTLP/JSON encoding of a trace export request."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from otel_effects.core.evidence import SpanId
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.span_data import NANOSECONDS, SpanData, SpanEvent
from otel_effects.telemetry.third_party.producers import ARGUMENT_EVENTS

_STATUS_FAILED = {
    "0": False, "1": False, "2": True,
    "STATUS_CODE_UNSET": False, "STATUS_CODE_OK": False, "STATUS_CODE_ERROR": True,
}  # fmt: skip
_OTHER_SIGNALS = frozenset({"resourceMetrics", "resourceLogs", "resourceProfiles"})
_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_SPAN_ID = re.compile(r"[0-9a-f]{16}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_VALUE_DEPTH = 64


class NotOtlp(ValueError):
    """Valid JSON that is not what OTLP prescribes."""

    attributes: Mapping[str, object] = {}  # The attributes of the bad span that could be read.


def spans_of(
    request: object, on_error: Callable[[NotOtlp], None] | None = None
) -> Iterator[SpanData]:
    """If `on_error` is given, it gets each bad span's error and the other spans are still read."""
    if not isinstance(request, dict):
        raise NotOtlp("expected an object with resourceSpans")
    check_keys(list(request))
    for resource_spans in _objects(request, "resourceSpans"):
        service = service_of(resource_spans.get("resource"))
        for scope_spans in _objects(resource_spans, "scopeSpans"):
            scope = scope_of(scope_spans.get("scope"))
            for span in _objects(scope_spans, "spans"):
                try:
                    yield span_of(span, service, scope)
                except NotOtlp as error:
                    if on_error is None:
                        raise
                    error.attributes = readable_attributes(span)
                    on_error(error)


def check_keys(keys: list[str]) -> None:
    """Requests of other signals may share the file, and an empty request is valid."""
    if keys and "resourceSpans" not in keys and _OTHER_SIGNALS.isdisjoint(keys):
        found = ", ".join(repr(key[:40]) for key in keys[:3])
        raise NotOtlp(f"expected an object with resourceSpans, found one with {found}")


def service_of(resource: object) -> str:
    attributes = _attributes(_object(resource, "resource"))
    return _text(attributes.get(names.SERVICE_NAME)) or names.UNKNOWN_SERVICE


def scope_of(scope: object) -> str:
    return _text(_object(scope, "scope").get("name"))


def span_of(span: object, service: str, scope: str) -> SpanData:
    span = _object(span, "a span")
    events = _objects(span, "events")
    exceptions = [event for event in events if event.get("name") == "exception"]
    exception_type = _attributes(exceptions[-1]).get("exception.type") if exceptions else None
    return SpanData(
        service=service,
        scope=scope,
        name=_text(span.get("name")),
        id=SpanId(_id(span, "traceId", _TRACE_ID), _id(span, "spanId", _SPAN_ID)),
        parent=_id(span, "parentSpanId", _SPAN_ID) if span.get("parentSpanId") else None,
        start=_time(span, "startTimeUnixNano"),
        end=_time(span, "endTimeUnixNano"),
        attributes=_attributes(span),
        failed=_failed(span),
        exception_type=_text(exception_type) or None,
        events=tuple(_argument_events(events)) if events else (),
    )


def _argument_events(events: list[dict[str, Any]]) -> Iterator[SpanEvent]:
    for event in events:
        if (name := _text(event.get("name"))) in ARGUMENT_EVENTS:
            yield SpanEvent(name, _attributes(event))


def _object(value: object, what: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise NotOtlp(f"{what} must be an object")
    return value


def _objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    values = parent.get(key)
    if values is None:
        return []
    if not isinstance(values, list) or not all(isinstance(value, dict) for value in values):
        raise NotOtlp(f"{key} must be an array of objects")
    return values


def _text(value: object) -> str:
    """Replaces lone surrogates, which JSON allows and UTF-8 encoders reject."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)


def _id(span: dict[str, Any], key: str, form: re.Pattern[str]) -> str:
    value = _text(span.get(key)).lower()
    if not form.fullmatch(value):
        raise NotOtlp(f"a span's {key} is missing or not hex (OTLP/JSON does not use base64)")
    return value


def _failed(span: dict[str, Any]) -> bool:
    code = str(_object(span.get("status"), "status").get("code") or 0).upper()
    if code not in _STATUS_FAILED:
        raise NotOtlp("a span's status code must be 0, 1 or 2")
    return _STATUS_FAILED[code]


def _time(span: dict[str, Any], key: str) -> float:
    try:
        value = int(span.get(key) or 0)
    except (TypeError, ValueError, OverflowError):
        value = -1
    if not 0 <= value < 2**64:
        raise NotOtlp(f"a span's {key} must be a count of nanoseconds")
    return value / NANOSECONDS


def _attributes(parent: dict[str, Any], key: str = "attributes", depth: int = 0) -> dict[str, Any]:
    pairs = _objects(parent, key)
    return {_text(pair.get("key")): _value(pair.get("value"), depth) for pair in pairs}


def readable_attributes(span: dict[str, Any]) -> dict[str, object]:
    readable: dict[str, object] = {}
    with suppress(NotOtlp):
        for pair in _objects(span, "attributes"):
            with suppress(NotOtlp):
                readable[_text(pair.get("key"))] = _value(pair.get("value"), 0)
    return readable


def _value(value: object, depth: int) -> object:
    if depth > _MAX_VALUE_DEPTH:
        raise NotOtlp(f"an attribute is nested more than {_MAX_VALUE_DEPTH} levels deep")
    for kind, content in _object(value, "an attribute's value").items():
        if content is None:
            continue
        if kind in ("stringValue", "bytesValue"):
            return _text(content) if isinstance(content, str) else content
        if kind == "boolValue":
            return content
        if kind in ("intValue", "doubleValue"):
            try:
                return int(str(content)) if kind == "intValue" else float(content)
            except (TypeError, ValueError, OverflowError):
                raise NotOtlp(f"an attribute's {kind} is not a number") from None
        if kind == "arrayValue":
            return [_value(item, depth + 1) for item in _objects(_object(content, kind), "values")]
        if kind == "kvlistValue":
            return _attributes(_object(content, kind), "values", depth + 1)
    return None

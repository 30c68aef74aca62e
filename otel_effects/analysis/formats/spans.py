"""Makes the span that OTLP would have carried, from what another format has kept of it."""

from collections.abc import Iterable, Mapping
from types import UnionType
from typing import Any

from otel_effects.analysis.formats import fields
from otel_effects.core.evidence import SpanId
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.decode import attributes_other_than_text
from otel_effects.telemetry.span_data import SpanData, SpanEvent
from otel_effects.telemetry.third_party.producers import TABLE

# A call with no end was still running, or its process died. Either way no response is on record,
# which is how a deadline reads.
_NO_END = "DeadlineExceeded"
_TYPED = attributes_other_than_text() | {
    names.RETRYABLE,
    names.RETRY_AFTER,
    names.PAGED,
    names.COPY,
}


def span(
    *,
    service: object,
    name: object,
    id: SpanId,  # noqa: A002  As in `SpanData`.
    parent: str | None,
    start: float,
    end: float | None,
    attributes: dict[str, Any],
    failed: bool,
    scope: object = "",
    events: Iterable[SpanEvent] = (),
    exception_type: str | None = None,
) -> SpanData:
    events = tuple(events)
    for event in events:
        if event.name == "exception":
            exception_type = fields.text(event.attributes.get("exception.type")) or None
    if end is None and not failed:
        failed, exception_type = True, _NO_END
    if names.KIND in attributes:
        attributes |= restored_types(attributes, int | float | list | tuple)
    return SpanData(
        service=fields.text(service) or names.UNKNOWN_SERVICE,
        scope=fields.text(scope),
        name=fields.text(name),
        id=id,
        parent=parent,
        start=start,
        end=start if end is None else end,
        attributes=attributes,
        failed=failed,
        exception_type=exception_type,
        events=events,
    )


def events_of(value: object) -> list[SpanEvent]:
    """Events whose attributes are a plain object, as the Python SDK and Phoenix write them."""
    return [
        SpanEvent(
            fields.text(event.get("name")),
            fields.attributes(fields.mapping(event.get("attributes"), "attributes").items()),
        )
        for event in fields.objects(value, "events")
    ]


def scope_in(tags: dict[str, Any]) -> object:
    """Jaeger and Zipkin keep the scope among the tags, under its new name or its old one."""
    return tags.get("otel.scope.name") or tags.get("otel.library.name")


def has_tool_marker(attributes: Mapping[str, object]) -> bool:
    """True too for a span that its producer's row then rules out, as a summary of calls is."""
    return any(attributes.get(row.marker[0]) == row.marker[1] for row in TABLE)


def restored_types(attributes: Mapping[str, object], kinds: type | UnionType) -> dict[str, object]:
    """Those of our own attributes that are text, and spell a value of one of these `kinds`.
    Zipkin turns every attribute into text, and Jaeger every array."""
    texts = ((name, attributes[name]) for name in _TYPED.intersection(attributes))
    values = ((name, fields.parsed(text)) for name, text in texts if isinstance(text, str))
    return {name: value for name, value in values if isinstance(value, kinds)}

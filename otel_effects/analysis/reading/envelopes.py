"""Finds the records in parsed JSON. An envelope is an object that only groups records, as an
OTLP request, a Jaeger trace and a page of an API do."""

from collections.abc import Iterator
from typing import Any

from otel_effects.analysis.formats.otlp import camel_case
from otel_effects.analysis.reading.records import (
    MAX_DEPTH,
    TOO_DEEP,
    BadRecord,
    Damage,
    Origin,
    Record,
    operations_named_in,
)
from otel_effects.telemetry.otlp_json import NotOtlp, scope_of, service_of

REQUEST_LISTS = frozenset({"resourceSpans", "resource_spans", "batches"})
# The records in these lists take their service from an object around them.
SPAN_LISTS = frozenset({"scopeSpans", "scope_spans", "instrumentationLibrarySpans", "spans"})
LISTS = REQUEST_LISTS | SPAN_LISTS | {"data", "items", "observations", "runs"}
WRAPPERS = ("trace", "result")  # Tempo's and Jaeger's newer APIs put a request in one of these.
SCOPES = ("scope", "instrumentationLibrary")
_ENVELOPE_KEYS = LISTS.union(WRAPPERS)
# An object with no other key is an envelope whose empty list was left out, or another signal.
_NO_SPANS = frozenset(
    {"resource", *SCOPES, "schemaUrl", "schema_url"}
    | {"resourceMetrics", "resourceLogs", "resourceProfiles", "dictionary"}
)


class Located(dict[str, Any]):
    """An object that knows the line on which it starts."""

    line = 0


class Walk:
    """Numbers the records of each line, because a whole export may be on one."""

    def __init__(self) -> None:
        self._line = self._number = 0

    def records(self, document: object, line: int) -> Iterator[Record | Damage]:
        return self._within(document, line, Origin(), 0)

    def _within(
        self, value: object, line: int, origin: Origin, depth: int
    ) -> Iterator[Record | Damage]:
        line = getattr(value, "line", line)
        if depth > MAX_DEPTH:
            yield Damage(f":{line}", TOO_DEEP)
        elif isinstance(value, list):
            for item in value:
                yield from self._within(item, line, origin, depth + 1)
        elif not isinstance(value, dict):
            yield Damage(self._place(line), "expected an object", foreign=True)
        elif not _ENVELOPE_KEYS.isdisjoint(value) and (members := _members(value)):
            try:
                origin = _origin(value, origin)
            except (BadRecord, NotOtlp) as error:
                yield Damage(f":{line}", str(error), operations_named_in(value))
                return
            for key, member in members:
                if isinstance(member, list | dict if key in WRAPPERS else list):
                    yield from self._within(member, line, origin, depth + 1)
                elif member is not None:
                    cause = f"{key} must be an array of objects"
                    yield Damage(f":{line}", cause, operations_named_in(member), foreign=True)
        elif not _NO_SPANS.issuperset(value):
            yield Record(value, self._place(line), origin)
            if children := value.get("child_runs"):  # LangSmith's client can nest a trace's runs.
                yield from self._within(children, line, origin, depth + 1)

    def _place(self, line: int) -> str:
        self._number = self._number + 1 if line == self._line else 1
        self._line = line
        return f":{line}" if self._number == 1 else f":{line}: record {self._number}"


def _members(envelope: dict[str, Any]) -> list[tuple[str, object]]:
    """A wrapper counts only if there is no list beside it. Langfuse's download lists its
    observations twice, and those within `trace` may lack their input."""
    lists = [(key, value) for key, value in envelope.items() if key in LISTS]
    return lists or [(k, envelope[k]) for k in WRAPPERS if isinstance(envelope.get(k), dict)]


def _origin(envelope: dict[str, Any], outer: Origin) -> Origin:
    service, scope, processes = outer
    if "resource" in envelope:
        resource = envelope["resource"]
        service = service_of(camel_case(resource) if "scope_spans" in envelope else resource)
    for key in SCOPES:
        scope = scope_of(envelope[key]) if key in envelope else scope
    if isinstance(envelope.get("processes"), dict):
        processes = envelope["processes"]
    return Origin(service, scope, processes)

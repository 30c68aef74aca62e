"""Reads the attributes of an attempt's span that are no part of its evidence.

The attempt's verdict does not depend on them, so an unreadable attribute is treated as absent and
the span still counts as evidence.
"""

from collections.abc import Callable
from typing import TypeVar

from otel_effects.core.evidence import (
    LEASE_EXPIRED,
    Attempt,
    Evidence,
    ProbeResult,
    Subject,
    Transport,
)
from otel_effects.core.patterns.calls import UNFINISHED, Call
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.placeholders import is_placeholder
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.validation import AttributeReader, Malformed

_TEXTS = names.PRINCIPAL, names.SURFACE, names.SURFACE_VERSION, names.REFUSAL
_CHECKED = *_TEXTS, names.RETRY_AFTER

_Value = TypeVar("_Value")


def read_call(span: SpanData, subject: Subject, evidence: Evidence) -> Call | None:
    """None unless the evidence is an attempt that has ended, or a reading that raises a doubt.

    A replay is left out too: it did not fail, and it says nothing of whether the tool works now.
    """
    if isinstance(evidence, ProbeResult) and evidence.doubt:
        return Call(
            operation_id=subject.id,
            evidence_id=evidence.id,
            service=subject.service,
            tool=subject.tool,
            tool_class=subject.tool_class,
            span=span.id,
            start=evidence.start,
            end=evidence.end,
            transport=Transport.OK,
            doubt=evidence.doubt,
        )
    if not isinstance(evidence, Attempt) or evidence.transport in UNFINISHED or evidence.replayed:
        return None
    attributes = span.attributes
    retryable = attributes.get(names.RETRYABLE)
    principal = surface = version = refusal = retry_after = None
    if not attributes.keys().isdisjoint(_CHECKED):  # Most spans have none of these.
        read = AttributeReader(attributes)
        principal, surface, version, refusal = (lenient(read.text, name) for name in _TEXTS)
        retry_after = lenient(read.number, names.RETRY_AFTER) or None
        if subject.run_id is None and is_placeholder(attributes.get(names.RUN_ID)):
            principal = None  # Grouping by principal would join the calls of different runs.
    # Positional arguments, because with this many fields keywords are measurably slower.
    return Call(
        subject.id,
        evidence.id,
        subject.service,
        subject.tool,
        subject.tool_class,
        span.id,
        evidence.start,
        evidence.end,
        evidence.transport,
        # All zeros stand for a request that could not be hashed.
        evidence.request_hash if evidence.request_hash.strip("0") else None,
        subject.run_id,
        principal,
        surface,
        version,
        evidence.error_type if evidence.transport is Transport.BLOCKED else refusal,
        retry_after,
        retryable=retryable if isinstance(retryable, bool) else None,
        paged=attributes.get(names.PAGED) is True,
        reconstructed=attributes.get(names.COPY) is True or evidence.error_type == LEASE_EXPIRED,
        resends=evidence.resends,
        resends_blocked=evidence.resends_blocked,
    )


def forwarded_name(span: SpanData) -> str | None:
    """The name under which inner layers' spans record the call of one of our attempts."""
    if names.FORWARDS_TO not in span.attributes:
        return None
    return lenient(AttributeReader(span.attributes).text, names.FORWARDS_TO)


def lenient(read: Callable[[str], _Value], name: str) -> _Value | None:
    try:
        return read(name)
    except Malformed:
        return None

"""Evidence from the `effect.*` attributes of a span, which any language may have written.

An attribute of the wrong type makes the whole span malformed. Reading the rest of it could turn,
say, a probe with an unreadable `lag` into proof.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import fields, replace

from otel_effects.core.evidence import (
    DEFAULT_DEADLINE,
    MAX_REFS,
    Act,
    ActKind,
    Attempt,
    Authority,
    Doubt,
    Evidence,
    Gap,
    Link,
    Outcome,
    ProbeResult,
    RefStatus,
    Relation,
    Resolution,
    ResolutionKind,
    SpanId,
    Subject,
    Terms,
    ToolClass,
    Transport,
)
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.placeholders import is_placeholder
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.validation import (
    AttributeReader,
    Count,
    Malformed,
    Ordinal,
    Seconds,
    Text,
    Texts,
    checked_text,
    validate,
)

TIMESTAMP = "timestamp"  # Used in place of an attribute name when a span's times are wrong.
_UNFINISHED = RefStatus.PENDING, RefStatus.FAILED, RefStatus.PARTIAL


class _Attributes(Struct, kw_only=True, gc=False, tag_field=names.KIND):
    """The attributes that every kind of evidence has. The first bad one is named in an error."""

    operation_id: Text = field(name=names.OPERATION_ID)
    tool: Text = field(name=names.TOOL_NAME, default="")
    tool_class: ToolClass = field(name=names.TOOL_CLASS, default=ToolClass.UNKNOWN)
    run_id: Text | None = field(name=names.RUN_ID, default=None)
    id: Text | None = field(name=names.EVIDENCE_ID, default=None)
    start: Seconds | None = field(name=names.START, default=None)
    end: Seconds | None = field(name=names.END, default=None)

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> Evidence:
        raise NotImplementedError


class _AttemptAttributes(_Attributes, kw_only=True, tag="attempt"):
    transport: Transport = field(name=names.TRANSPORT)
    request_hash: Text = field(name=names.REQUEST_HASH)
    key: Text | None = field(name=names.IDEMPOTENCY_KEY, default=None)
    number: Ordinal | None = field(name=names.ATTEMPT, default=None)
    ref: Text | None = field(name=names.REF, default=None)
    receipt_hash: Text | None = field(name=names.RECEIPT_HASH, default=None)
    refusal: Text | None = field(name=names.REFUSAL, default=None)
    error_type: Text | None = field(name=names.ERROR_TYPE, default=None)
    deadline: Seconds = field(name=names.CONTRACT + "deadline", default=DEFAULT_DEADLINE)
    settle: Seconds | None = field(name=names.CONTRACT + "settle", default=None)
    key_window: Seconds | None = field(name=names.CONTRACT + "key_window", default=None)
    max_attempts: Ordinal | None = field(name=names.CONTRACT + "max_attempts", default=None)
    irreversible: bool = field(name=names.CONTRACT + "irreversible", default=False)
    resend: bool = field(name=names.CONTRACT + "resend", default=True)
    probed: bool = field(name=names.CONTRACT + "probed", default=False)
    checks_outcome: bool = field(name=names.CONTRACT + "checks_outcome", default=False)
    compensates: bool = field(name=names.CONTRACT + "compensates", default=False)
    status: RefStatus = field(name=names.REF_STATUS, default=RefStatus.DONE)
    replayed: bool = field(name=names.REPLAYED, default=False)
    resends: Count = field(name=names.RESENDS, default=0)
    resends_blocked: Count = field(name=names.RESENDS_BLOCKED, default=0)

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> Attempt:
        return Attempt(
            id=evidence_id,
            start=start,
            end=end,
            span=span,
            transport=self.transport,
            request_hash=self.request_hash,
            tool_class=self.tool_class,
            key=self.key,
            number=self.number,
            ref=self.ref,
            receipt_hash=self.receipt_hash,
            error_type=self.refusal or self.error_type,
            terms=_terms(
                settle=self.settle,
                key_window=self.key_window,
                deadline=self.deadline,
                max_attempts=self.max_attempts,
                irreversible=self.irreversible,
                resend=self.resend,
                probed=self.probed,
                checks_outcome=self.checks_outcome,
                compensates=self.compensates,
            ),
            status=self.status,
            replayed=self.replayed,
            resends=self.resends,
            resends_blocked=self.resends_blocked,
        )


class _ProbeAttributes(_Attributes, kw_only=True, tag="probe"):
    pending: Texts = field(name=names.UNFINISHED + RefStatus.PENDING, default=())
    failed: Texts = field(name=names.UNFINISHED + RefStatus.FAILED, default=())
    partial: Texts = field(name=names.UNFINISHED + RefStatus.PARTIAL, default=())
    done: Count | None = field(name=names.DONE, default=None)
    matches: Count | None = field(name=names.MATCHES, default=None)
    unattributed: Texts = field(name=names.UNATTRIBUTED, default=())
    accounted_for: Texts = field(name=names.ACCOUNTED_FOR, default=())
    suspect: bool = field(name=names.SUSPECT, default=False)
    authority: Authority = field(name=names.AUTHORITY)
    refs: Texts = field(name=names.REFS, default=())
    lag: Seconds = field(name=names.LAG, default=0.0)
    request_hash: Text | None = field(name=names.REQUEST_HASH, default=None)
    doubt: Doubt | None = field(name=names.DOUBT, default=None)

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> ProbeResult:
        unfinished = []
        if self.pending or self.failed or self.partial:
            by_status = zip(_UNFINISHED, (self.pending, self.failed, self.partial), strict=True)
            unfinished = sorted((ref, s) for s, refs in by_status for ref in _distinct(refs))
        done, suspect = self.done, self.suspect
        matches = self.matches if done is None else done
        reading = ProbeResult(
            id=evidence_id,
            start=start,
            end=end,
            span=span,
            authority=self.authority,
            matches=(matches or 0) if unfinished else matches,
            refs=self.refs and _distinct(self.refs),
            lag=self.lag,
            request_hash=self.request_hash,
            unfinished=tuple(unfinished),
            after_unfinished=done is not None and not unfinished and not (suspect and not done),
            unattributed=self.unattributed and _distinct(self.unattributed),
            accounted_for=self.accounted_for and _distinct(self.accounted_for),
            suspect=suspect,
            doubt=self.doubt,
        )
        if not_own := reading.listed_as_pending_in_span:
            own = (entry for entry in unfinished if entry[0] not in not_own)
            return replace(reading, unfinished=tuple(own))
        return reading


class _ResolutionAttributes(_Attributes, kw_only=True, tag="resolution"):
    ruling: ResolutionKind = field(name=names.RESOLUTION)
    by: Text | None = field(name=names.RESOLVED_BY, default=None)
    voids: Texts = field(name=names.VOIDS, default=())

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> Resolution:
        return Resolution(
            id=evidence_id,
            start=start,
            end=end,
            span=span,
            ruling=self.ruling,
            by=self.by,
            voids=self.voids,
        )


class _ActAttributes(_Attributes, kw_only=True, tag="act"):
    act: ActKind = field(name=names.ACT)
    by: Text | None = field(name=names.ACT_BY, default=None)
    refs: Texts = field(name=names.ACT_REFS, default=())
    request_hash: Text | None = field(name=names.REQUEST_HASH, default=None)
    voids: Texts = field(name=names.VOIDS, default=())

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> Act:
        return Act(
            id=evidence_id,
            start=start,
            end=end,
            span=span,
            act=self.act,
            by=self.by,
            voids=self.voids,
            request_hash=self.request_hash,
            refs=_distinct(self.refs),
        )


class _OutcomeAttributes(_Attributes, kw_only=True, tag="outcome"):
    outcome: Literal["met", "unmet"] = field(name=names.OUTCOME)
    final: bool = field(name=names.OUTCOME_FINAL, default=False)

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> Outcome:
        met = self.outcome == "met"
        return Outcome(id=evidence_id, start=start, end=end, span=span, met=met, final=self.final)


class _LinkAttributes(_Attributes, kw_only=True, tag="link"):
    relation: Relation = field(name=names.RELATION)
    linked: Text = field(name=names.LINKED_OPERATION)
    refs: Texts = field(name=names.LINKED_REFS, default=())
    spent: Count = field(name=names.SPENT, default=0)

    def evidence(self, evidence_id: str, start: float, end: float, span: SpanId) -> Link:
        return Link(
            id=evidence_id,
            start=start,
            end=end,
            span=span,
            relation=self.relation,
            operation_id=self.linked,
            refs=_distinct(self.refs),
            spent=self.spent,
        )


_SCHEMAS: dict[str, type[_Attributes]] = {
    "attempt": _AttemptAttributes,
    "probe": _ProbeAttributes,
    "resolution": _ResolutionAttributes,
    "outcome": _OutcomeAttributes,
    "link": _LinkAttributes,
    "act": _ActAttributes,
}
_KINDS = *_SCHEMAS, "verdict"
_terms = lru_cache(1024)(Terms)  # A tool's attempts all have the same.


def decode(span: SpanData) -> tuple[Subject, Evidence] | None:
    """The evidence in a span, or None if the span has no `effect.kind` or is a verdict."""
    kind = span.attributes.get(names.KIND)
    if type(kind) is not str or kind not in _SCHEMAS:
        kind = AttributeReader(span.attributes).choice(names.KIND, _KINDS)
        if kind is None or kind == "verdict":
            return None
    found = validate(span.attributes, _SCHEMAS[kind])
    start, end = found.start or span.start, found.end or span.end
    if end < start:
        raise Malformed(TIMESTAMP, "of its end is before that of its start")
    subject = Subject(
        id=found.operation_id,
        service=span.service,
        tool=found.tool or _scrubbed_tool(span),
        tool_class=found.tool_class,
        run_id=found.run_id,
    )
    return subject, found.evidence(found.id or span.id.span, start, end, span.id)


def attributes_other_than_text() -> frozenset[str]:
    """The names of the attributes that `decode` expects to be numbers, booleans or arrays."""
    kinds = Seconds, Count, Ordinal, Texts, bool
    types = {*kinds, *(kind | None for kind in kinds)}
    found = (entry for schema in _SCHEMAS.values() for entry in fields(schema))
    return frozenset(entry.encode_name for entry in found if entry.type in types)


def gap_left_by(
    attributes: Mapping[str, object], cause: str, at: float, span: SpanId | None = None
) -> tuple[Subject, Gap] | None:
    """The `Gap` that replaces an unusable span, or None if the span names no operation."""
    with suppress(Malformed):
        if operation_id := AttributeReader(attributes).text(names.OPERATION_ID):
            subject = Subject(id=operation_id, service=names.UNKNOWN_SERVICE, tool="")
            return subject, Gap(id=f"gap: {cause}", start=at, end=at, span=span, cause=cause)
    return None


def _scrubbed_tool(span: SpanData) -> str:
    """A scrubber leaves the span's name alone, and that ends with the tool's."""
    scrubbed = is_placeholder(span.attributes.get(names.TOOL_NAME))
    return checked_text(names.TOOL_NAME, span.name.partition(" ")[2]) if scrubbed else ""


def _distinct(refs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(refs))[:MAX_REFS]

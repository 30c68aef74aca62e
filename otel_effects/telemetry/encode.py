"""Evidence as span attributes."""

from functools import lru_cache

from msgspec.structs import fields
from opentelemetry.util.types import AttributeValue

from otel_effects.core.evidence import (
    MAX_REFS,
    Act,
    Attempt,
    Evidence,
    Gap,
    Link,
    Outcome,
    ProbeResult,
    RefStatus,
    Resolution,
    Subject,
    Terms,
    Transport,
)
from otel_effects.telemetry import attributes as names

Attributes = dict[str, AttributeValue]


@lru_cache(1024)
def _terms_attributes(terms: Terms) -> Attributes:
    values = ((field, getattr(terms, field.name)) for field in fields(Terms))
    return {names.CONTRACT + field.name: value for field, value in values if value != field.default}


def subject_attributes(subject: Subject) -> Attributes:
    attributes: Attributes = {names.OPERATION_ID: subject.id, names.TOOL_NAME: subject.tool}
    if subject.run_id is not None:
        attributes[names.RUN_ID] = subject.run_id
    return attributes


def evidence_attributes(subject: Subject, evidence: Evidence) -> Attributes:
    specific: dict[str, AttributeValue | None]
    match evidence:
        case Attempt():
            specific = {
                names.TOOL_CLASS: str(evidence.tool_class),
                names.REQUEST_HASH: evidence.request_hash,
                names.TRANSPORT: str(evidence.transport),
                names.IDEMPOTENCY_KEY: evidence.key,
                names.ATTEMPT: evidence.number,
                names.REF: evidence.ref,
                names.RECEIPT_HASH: evidence.receipt_hash,
                names.ERROR_TYPE: evidence.error_type,
                names.RESENDS: evidence.resends or None,
                names.RESENDS_BLOCKED: evidence.resends_blocked or None,
            }
            if evidence.transport is Transport.BLOCKED:
                specific[names.REFUSAL] = evidence.error_type
                specific[names.REPLAYED] = evidence.replayed or None
            if evidence.status is not RefStatus.DONE:
                # An earlier release would take a receipt for proof that the effect is done.
                specific |= {names.REF_STATUS: str(evidence.status), names.RECEIPT_HASH: None}
            specific |= _terms_attributes(evidence.terms)
        case ProbeResult():
            as_pending = ((ref, RefStatus.PENDING) for ref in evidence.listed_as_pending_in_span)
            unfinished = (*evidence.unfinished, *as_pending)
            undone = unfinished or evidence.after_unfinished
            doubted = evidence.suspect and not evidence.matches
            specific = {
                names.AUTHORITY: evidence.authority.value,
                # With no `MATCHES`, an earlier release takes the probe for one that failed.
                names.DONE if undone or doubted else names.MATCHES: evidence.matches,
                names.REFS: evidence.refs or None,
                names.LAG: evidence.lag or None,
                names.UNATTRIBUTED: evidence.unattributed or None,
                names.ACCOUNTED_FOR: evidence.accounted_for or None,
                names.SUSPECT: evidence.suspect or None,
                names.DOUBT: evidence.doubt and evidence.doubt.value,
                names.REQUEST_HASH: evidence.request_hash,
            }
            for status in {status for _, status in unfinished}:
                refs = tuple(ref for ref, said in unfinished if said is status)
                specific[names.UNFINISHED + status] = refs
        case Link():
            specific = {
                names.RELATION: evidence.relation.value,
                names.LINKED_OPERATION: evidence.operation_id,
                names.LINKED_REFS: evidence.refs[-MAX_REFS:] or None,
                names.SPENT: evidence.spent or None,
            }
        case Resolution():
            specific = {
                names.RESOLUTION: evidence.ruling.value,
                names.RESOLVED_BY: evidence.by,
                names.VOIDS: evidence.voids or None,
            }
        case Act():
            specific = {
                names.ACT: evidence.act.value,
                names.ACT_BY: evidence.by,
                names.ACT_REFS: evidence.refs or None,
                names.REQUEST_HASH: evidence.request_hash,
                names.VOIDS: evidence.voids or None,
            }
        case Outcome():
            specific = {
                names.OUTCOME: "met" if evidence.met else "unmet",
                names.OUTCOME_FINAL: evidence.final or None,
            }
        case Gap():
            specific = {}
    return {
        names.KIND: evidence.kind,
        names.EVIDENCE_ID: evidence.id,
        **subject_attributes(subject),
        **{name: value for name, value in specific.items() if value is not None},
    }

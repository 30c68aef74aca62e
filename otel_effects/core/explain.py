"""Presents an operation: a JSON summary, the verdict in words, and a timeline of its evidence."""

from datetime import UTC, datetime
from typing import NamedTuple

from otel_effects.core.advice import Assessment, Next, in_conflict
from otel_effects.core.canonical import Json
from otel_effects.core.evidence import (
    Act,
    ActKind,
    Attempt,
    Authority,
    Evidence,
    Gap,
    Link,
    Outcome,
    ProbeResult,
    RefStatus,
    Relation,
    Resolution,
    Subject,
    Transport,
    is_reported,
)
from otel_effects.core.history import History
from otel_effects.core.verdict import Reason, Verdict

_REASONS = {
    Reason.NO_ATTEMPT: "No dispatch of this operation has been seen.",
    Reason.MULTIPLE_EFFECTS: "The provider holds more than one effect for this operation.",
    Reason.CHANGED_REQUEST: "A different request was sent after one that may have applied.",
    Reason.CHANGED_KEY: "The request was sent again without the same idempotency key, so the "
    "provider could not recognise it as a repeat.",
    Reason.BLIND_RETRY: "The request was sent again with no key and no proof that the first "
    "attempt had failed.",
    Reason.KEY_EXPIRED: "The request was sent again after the provider may have forgotten its key.",
    Reason.HASH_MISMATCH: "The provider holds an effect that is not the one requested.",
    Reason.EFFECT_ABSENT: "The tool reported success, but the provider holds no effect.",
    Reason.RECEIPT: "The provider replayed its receipt for this very request.",
    Reason.MISSING_EVIDENCE: "No attempt seen had an effect, but some evidence is missing.",
    Reason.REFUSED: "Every attempt was rejected or never sent.",
    Reason.IN_FLIGHT: "An attempt has begun and has not been seen to end.",
    Reason.ACKNOWLEDGED: "The tool reported success, and nothing has confirmed it.",
    Reason.OUTCOME_UNKNOWN: "The call failed or got no answer. It may still have taken effect.",
    Reason.EFFECT_PARTIAL: "The provider did a part of the request, and will do no more.",
    Reason.EFFECT_PENDING: "The provider holds the request, and has not finished it.",
    Reason.EFFECT_FAILED: "The provider ended the request with no effect.",
    Reason.UNATTRIBUTED: "The provider holds an effect or a pending request, and nothing says "
    "whether it is this operation's or a linked one's.",
}
_VERIFICATIONS = {
    (Verdict.VERIFIED_APPLIED, Reason.PROBE): "The effect was found at the provider.",
    (Verdict.VERIFIED_APPLIED, Reason.HUMAN): "A person confirmed the effect.",
    (Verdict.VERIFIED_NOT_APPLIED, Reason.PROBE): "The provider holds no effect, and every "
    "request has had time to settle.",
    (Verdict.VERIFIED_NOT_APPLIED, Reason.HUMAN): "A person confirmed that there was no effect.",
}
_SUSPECT = "The probe finds nothing, but it is suspect, so a person must look at the provider."
_DOUBTED = {
    Reason.OUTCOME_UNKNOWN: f"{_REASONS[Reason.OUTCOME_UNKNOWN]} {_SUSPECT}",
    Reason.EFFECT_ABSENT: f"The tool reported success. {_SUSPECT}",
}
_STEPS = {
    Next.NONE: "There is nothing to do.",
    Next.WAIT: "Wait for more evidence.",
    Next.VERIFY_OUTCOME: "The effect exists, but its outcome check is not met. Check the outcome.",
    Next.RETRY_SAME_REQUEST: "The same request may be sent again.",
    Next.FIX_REQUEST: "Correct the request before it is sent again.",
    Next.ASK_HUMAN: "A person must look at the provider and resolve the operation.",
    Next.COMPENSATE: "A person must undo the extra effect and close the operation.",
    Next.INVESTIGATE: "A person must find out why the tool reported success.",
    Next.STOP: "Stop retrying. A person must look for a duplicate at the provider.",
}
_PENDING_TWIN = "A second effect is still pending. Stop it at the provider, or undo it once done."
_REOPENED = (
    "A ruling was taken back after a retry had relied on it, so the effect may exist twice. A "
    "person must look at the provider and resolve the operation."
)
_CONFLICT = (
    "A request that was taken for absent, and was superseded, has applied after all. A person must "
    "look at both operations, and undo the effect that is not wanted."
)
_RELATIONS = {
    Relation.FOLLOWS: "repeats operation {} on purpose",
    Relation.FOLLOWED_BY: "repeated on purpose by operation {}",
    Relation.SUPERSEDES: "supersedes operation {}, which had no effect",
    Relation.SUPERSEDED_BY: "superseded by operation {}",
    Relation.CONFLICTS_WITH: "operation {}, which this one superseded, has applied after all",
    Relation.UNDOES: "undoes an effect of operation {}",
    Relation.UNDONE_BY: "operation {} is the undo of an effect",
}
_ACTS = {
    ActKind.WITHDRAW: "withdrawn",
    ActKind.PROBE_AGAIN: "a probe was asked for",
    ActKind.ALLOW_AGAIN: "a new operation was allowed",
    ActKind.APPROVE: "one more dispatch was approved",
    ActKind.UNDO: "an undo was asked for",
}
_TRANSPORTS = {
    Transport.OK: "reported success",
    Transport.ERROR: "failed, and may have applied",
    Transport.NO_RESPONSE: "got no response, and may have applied",
    Transport.PENDING: "has not been seen to end",
    Transport.REJECTED: "was rejected, and did not apply",
    Transport.NOT_SENT: "was never sent",
    Transport.BLOCKED: "was refused before dispatch",
    Transport.PAUSED: "was paused",
}


class TimelineEntry(NamedTuple):
    evidence: Evidence
    title: str
    detail: str


def reason_in_words(assessment: Assessment) -> str:
    verification = _VERIFICATIONS.get((assessment.verdict, assessment.reason))
    if assessment.reason in _DOUBTED and assessment.history.rests_on_suspect_probe:
        return _DOUBTED[assessment.reason]
    return verification or _REASONS[assessment.reason]


def next_in_words(assessment: Assessment) -> str:
    history = assessment.history
    if undo := history.open_undo:
        refs = ", ".join(undo.refs)
        if assessment.is_undoing:
            return f"Wait: {refs} is being undone, by whoever runs the tool's probe."
        return f"The undo of {refs} is not through. A person must look at its operation."
    if (approval := history.open_approval) and assessment.next is Next.RETRY_SAME_REQUEST:
        return (
            f"A person has approved one more call with request {(approval.request_hash or '')[:8]}."
        )
    if history.reopened and assessment.next is Next.ASK_HUMAN:
        return _REOPENED
    if assessment.next is Next.INVESTIGATE and in_conflict(assessment.history):
        return _CONFLICT
    if assessment.next is Next.INVESTIGATE and assessment.verdict is Verdict.VERIFIED_APPLIED:
        return _PENDING_TWIN
    return _STEPS[assessment.next]


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)
    return moment.isoformat(timespec="milliseconds") + "Z"


def describe(subject: Subject, assessment: Assessment) -> dict[str, Json]:
    history = assessment.history
    return {
        "operation_id": subject.id,
        "service": subject.service,
        "tool": subject.tool,
        "class": subject.tool_class.value,
        "run_id": subject.run_id,
        "verdict": assessment.verdict.value,
        "reason": assessment.reason.value,
        "next": assessment.next.value,
        "state": assessment.state.value,
        "retryable": assessment.retryable,
        "attempts": len(history.dispatched),
        "refs": list(history.refs),
        "trace_id": next((r.span.trace for r in history.evidence if r.span), None),
        "started": timestamp(history.evidence[0].start),
    }


def timeline(history: History) -> list[TimelineEntry]:
    cleared: dict[str, list[str]] = {}
    for attempt in history.live:
        if probe := history.cleared_by(attempt):
            cleared.setdefault(probe.id, []).append(_title(attempt))

    entries, withdrawn = [], history.withdrawn
    for record in history.evidence:
        detail = _detail(record)
        if record.id in history.voided:
            detail += "; no longer in force" if record.id in withdrawn else "; carried out"
        elif history.ruled_out_at is not None and record.start < history.ruled_out_at:
            detail += "; set aside by a later resolution"
        elif record.id in cleared:
            detail += f"; clears {', '.join(cleared[record.id])}"
        elif isinstance(record, ProbeResult) and _found_nothing(record) and history.live:
            detail += f"; {_why_absence_is_no_proof(record, history)}"
        entries.append(TimelineEntry(record, _title(record), detail))
    return entries


def _found_nothing(probe: ProbeResult) -> bool:
    return probe.matches == 0 and not (probe.unfinished or probe.unattributed or probe.reported)


def _title(record: Evidence) -> str:
    if isinstance(record, Attempt):
        return f"attempt {record.number}" if record.number else "call"
    if isinstance(record, Act):
        return record.act.value
    return "webhook" if isinstance(record, ProbeResult) and record.reported else record.kind


def _detail(record: Evidence) -> str:
    facts: list[object]
    match record:
        case Attempt(replayed=True):
            facts = ["was not sent, and got the earlier call's result"]
        case Attempt():
            facts = [
                _TRANSPORTS[record.transport]
                + (f" ({record.error_type})" * bool(record.error_type)),
                f"request {record.request_hash[:8]}",
                record.key and f"key {record.key[:8]}",
                record.ref and f"ref {record.ref}",
                record.status is not RefStatus.DONE and f"the effect is {record.status}",
                record.has_receipt and "a replayed receipt",
                record.resends and f"its HTTP client resent {record.resends} request(s)",
                record.resends_blocked and f"{record.resends_blocked} resend(s) held back",
            ]
        case ProbeResult():
            found = "failed" if record.matches is None else f"found {record.matches}"
            facts = [
                found + (f" ({', '.join(record.refs)})" * bool(record.refs)),
                *(f"{ref} is {status}" for ref, status in record.unfinished),
                *(f"{ref} may be a linked operation's" for ref in record.unattributed),
                *(f"{ref} is now accounted for" for ref in record.accounted_for),
                record.authority,
                record.suspect and "suspect",
                record.lag and f"up to {record.lag:g} s stale",
                record.request_hash and f"request {record.request_hash[:8]}",
            ]
        case Resolution():
            facts = [f"{record.ruling} by {_author(record)}", record.note]
        case Act():
            is_reopening = record.act is ActKind.WITHDRAW and not record.voids
            facts = [
                f"{'opened again' if is_reopening else _ACTS[record.act]} by {_author(record)}",
                record.request_hash and f"request {record.request_hash[:8]}",
                ", ".join(record.refs),
                record.note,
            ]
        case Link():
            facts = [_RELATIONS[record.relation].format(record.operation_id)]
        case Outcome(final=True):
            facts = ["failed for good"]
        case Outcome():
            facts = [{True: "met", False: "not met", None: "the check failed"}[record.met]]
        case Gap():
            facts = [f"a span could not be used: {record.cause}"]
    return "; ".join(str(fact) for fact in facts if fact)


def _author(decision: Resolution | Act) -> str:
    return (decision.by or "someone unnamed") + " (as reported in a span)" * is_reported(decision)


def _why_absence_is_no_proof(probe: ProbeResult, history: History) -> str:
    if probe.authority is not Authority.AUTHORITATIVE:
        return "it cannot prove absence"
    if probe.suspect:
        return "a suspect probe allows no retry"
    earlier = [attempt for attempt in history.live if attempt.start <= probe.start]
    if earlier and earlier[-1].terms.settle is None:
        return "with no settle declared, that proves nothing"
    clearing = history.cleared_by(earlier[-1]) if earlier else None
    return "still absent" if clearing and clearing.start <= probe.start else "too early to count"

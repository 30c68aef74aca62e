"""An operation as people and programs are shown it: one JSON shape, and the reason in words."""

from datetime import UTC, datetime

from msgspec import Struct

from otel_effects.core.advice import Assessment, Next
from otel_effects.core.evidence import ToolClass
from otel_effects.core.spelling import Json
from otel_effects.core.verdict import Reason, Verdict

_REASONS = {
    Reason.NO_ATTEMPT: "No dispatch of this operation has been seen.",
    Reason.MULTIPLE_EFFECTS: "The provider holds more than one effect for this operation.",
    Reason.CHANGED_REQUEST: "A different request was sent after one that may have applied.",
    Reason.CHANGED_KEY: "It was sent again without the same idempotency key, so the provider "
    "could not know it for a repeat.",
    Reason.BLIND_RETRY: "It was sent again with no key and no proof that the first had failed.",
    Reason.KEY_EXPIRED: "It was sent again after the provider may have forgotten its key.",
    Reason.HASH_MISMATCH: "The provider holds an effect that is not the one requested.",
    Reason.EFFECT_ABSENT: "The tool reported success, but the provider holds no effect.",
    Reason.RECEIPT: "The provider replayed its receipt for this very request.",
    Reason.MISSING_EVIDENCE: "No attempt seen had an effect, but some evidence is missing.",
    Reason.REFUSED: "Every attempt was rejected or never sent.",
    Reason.IN_FLIGHT: "An attempt has begun and has not been seen to end.",
    Reason.ACKNOWLEDGED: "The tool reported success, and nothing has confirmed it.",
    Reason.OUTCOME_UNKNOWN: "The call failed or got no answer. It may still have taken effect.",
}
_VERIFICATIONS = {
    (Verdict.VERIFIED_APPLIED, Reason.PROBE): "The effect was found at the provider.",
    (Verdict.VERIFIED_APPLIED, Reason.HUMAN): "A person confirmed the effect.",
    (Verdict.VERIFIED_NOT_APPLIED, Reason.PROBE): "The provider holds no effect, and every "
    "request has had time to settle.",
    (Verdict.VERIFIED_NOT_APPLIED, Reason.HUMAN): "A person confirmed that there was no effect.",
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


class Subject(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Which operation some evidence is about."""

    id: str
    service: str
    tool: str
    tool_class: ToolClass = ToolClass.UNKNOWN
    run_id: str | None = None


def reason_in_words(assessment: Assessment) -> str:
    verification = _VERIFICATIONS.get((assessment.verdict, assessment.reason))
    return verification or _REASONS[assessment.reason]


def next_in_words(assessment: Assessment) -> str:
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

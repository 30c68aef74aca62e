"""The page's own words for acts, for why a person is needed, and for what to do about a finding."""

from typing import NamedTuple

from otel_effects.core.advice import Assessment, Next, State, absent_after_outage, within_bounds
from otel_effects.core.evidence import ActKind, ResolutionKind
from otel_effects.core.explain import next_in_words, reason_in_words
from otel_effects.core.patterns.findings import Sign
from otel_effects.core.verdict import Verdict


class ActWords(NamedTuple):
    label: str
    result: str


ACTS: dict[ResolutionKind | ActKind, ActWords] = {
    ResolutionKind.APPLIED: ActWords(
        "The effect is there", "Further calls are refused as already applied."
    ),
    ResolutionKind.NOT_APPLIED: ActWords("It is not there", "The agent may send it again."),
    ResolutionKind.CLOSED: ActWords(
        "I have dealt with it", "Further calls are refused. The verdict stays."
    ),
    ActKind.UNDO: ActWords("Undo", "The tool takes back the effects that you pick."),
    ActKind.WITHDRAW: ActWords(
        "Withdraw", "Takes back the ruling, and whatever was allowed and is not yet used."
    ),
    ActKind.PROBE_AGAIN: ActWords("Probe again", "Whoever holds the probe looks at the provider."),
    ActKind.APPROVE: ActWords(
        "Approve one retry", "One more dispatch goes out, though an earlier one may have applied."
    ),
    ActKind.ALLOW_AGAIN: ActWords(
        "Allow again", "The next call is a new operation, and may have a second effect."
    ),
}

_STOP_THE_RUN = (
    "Stop the run. Check that the whole refusal reaches the model, and that no retry wrapper "
    "repeats the call first."
)
_LIMIT_THE_WALK = "Judge whether the task needed all that data. If not, give the tool a budget."
_MEND_THE_PROBE = (
    "Run `otel-effects probes list` on the agent's ledger, and look at the provider for the "
    "operations that it names. Mend the probe, and then run `otel-effects probes trust`."
)
# These are short forms of the steps in docs/runbook.md.
REMEDIES = {
    Sign.SCOPE_DENIED: "Read what led to the call. If the task needs it, add a narrow verb for it.",
    Sign.VERB_RETIRED: "Update the prompt or the cached tool list that names the old verb.",
    Sign.PROVIDER_DENIED: "Check the credentials. If they are good, give the agent a mandate.",
    Sign.BEFORE_RETRY_AFTER: _STOP_THE_RUN,
    Sign.NOT_RETRYABLE: _STOP_THE_RUN,
    Sign.REPEATED_FAILURES: "If the provider is down, pause the agent. If the failure is "
    "permanent, make the error say so, and give the tool a rate limit.",
    Sign.REPEATED_SUCCESSES: "Stop the run, and count the effects if the tool writes. Make its "
    "answer say what to do next, and give it a rate limit.",
    Sign.MANY_PAGES: _LIMIT_THE_WALK,
    Sign.MANY_REQUESTS: _LIMIT_THE_WALK,
    Sign.BUDGET_EXHAUSTED: "The budget has held. Judge whether the task needed all that data.",
    Sign.SENT_ANYWAY: "Compare the two operations. If they are one intent, count the effects at "
    "the provider, undo any extra, and narrow the tool's identity.",
    Sign.TRIED_ANYWAY: "Nothing was sent. Check what the agent told its user.",
    Sign.RESENT: "Count the effects at the provider, and undo any extra. Then turn off the HTTP "
    "client's retries.",
    Sign.RESEND_BLOCKED: "The request went out once. Turn off the HTTP client's retries.",
    Sign.LATE_EFFECT: _MEND_THE_PROBE,
    Sign.MISSED_WRITES: _MEND_THE_PROBE,
    Sign.DAMAGED_RECORD: _MEND_THE_PROBE,
    Sign.SHARED_REF: "Check the probe's filter with `otel-effects verify`.",
}


def why(assessment: Assessment) -> str:
    """Why the operation is in its state. The verdict's reason alone may sound like good news."""
    reason, history = reason_in_words(assessment), assessment.history
    if assessment.ruling is ResolutionKind.CLOSED:
        return f"A person has closed it. The last evidence: {reason[0].lower()}{reason[1:]}"
    if history.open_undo or assessment.next is Next.VERIFY_OUTCOME:
        return next_in_words(assessment)
    if assessment.state is not State.NEEDS_HUMAN:
        return reason
    if history.reopened and assessment.next is Next.ASK_HUMAN:
        return next_in_words(assessment)
    if assessment.verdict is Verdict.VERIFIED_NOT_APPLIED and assessment.next is Next.ASK_HUMAN:
        return f"{reason} {_why_no_retry(assessment)}"
    if assessment.next is Next.INVESTIGATE and assessment.verdict is not Verdict.FALSE_SUCCESS:
        return next_in_words(assessment)
    return reason


def _why_no_retry(assessment: Assessment) -> str:
    history = assessment.history
    last = history.attempts[-1]
    if not within_bounds(history, last):
        if last.terms.irreversible:
            return "The write is irreversible, so only a person may allow a retry."
        return "It has used up its attempts, so only a person may allow a retry."
    if absent_after_outage(history):
        return "The probe answered only after the deadline, so someone may have done it by hand."
    return "The agent was refused and has not tried again, so the work is still undone."

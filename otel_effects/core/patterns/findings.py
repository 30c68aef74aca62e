"""What the pattern rules report: the names, the words and the JSON shape."""

from dataclasses import dataclass, replace
from enum import StrEnum

from otel_effects.core.canonical import Json
from otel_effects.core.explain import timestamp
from otel_effects.core.patterns.calls import Call


class Pattern(StrEnum):
    REACH = "reach"
    RETRY_STORM = "retry_storm"
    LOOP = "loop"
    ENUMERATION = "enumeration"
    WRITE_WHILE_UNRESOLVED = "write_while_unresolved"
    HIDDEN_RETRY = "hidden_retry"
    SUSPECT_PROBE = "suspect_probe"
    SHARED_REF = "shared_ref"


class Sign(StrEnum):
    """The reason for a finding. If several signs of one pattern hold, the first listed is used."""

    SCOPE_DENIED = "scope_denied"
    VERB_RETIRED = "verb_retired"
    PROVIDER_DENIED = "provider_denied"
    BEFORE_RETRY_AFTER = "before_retry_after"
    NOT_RETRYABLE = "not_retryable"
    REPEATED_FAILURES = "repeated_failures"
    REPEATED_SUCCESSES = "repeated_successes"
    MANY_PAGES = "many_pages"
    MANY_REQUESTS = "many_requests"
    BUDGET_EXHAUSTED = "budget_exhausted"
    SENT_ANYWAY = "sent_anyway"
    TRIED_ANYWAY = "tried_anyway"
    RESENT = "resent"
    RESEND_BLOCKED = "resend_blocked"
    LATE_EFFECT = "late_effect"
    MISSED_WRITES = "missed_writes"
    DAMAGED_RECORD = "damaged_record"
    SHARED_REF = "shared_ref"


_UNRESOLVED = "with new arguments while the outcome of the call before was unknown"
_SIGNS = {
    Sign.SCOPE_DENIED: (Pattern.REACH, "Refused {calls} outside the caller's mandate."),
    Sign.VERB_RETIRED: (Pattern.REACH, "Refused {calls} of a verb that is retired."),
    Sign.PROVIDER_DENIED: (
        Pattern.REACH,
        "The provider denied {calls}: the caller lacks the right, or its credentials are bad.",
    ),
    Sign.BEFORE_RETRY_AFTER: (Pattern.RETRY_STORM, "{calls} came before retry_after was up."),
    Sign.NOT_RETRYABLE: (
        Pattern.RETRY_STORM,
        "{calls} repeated a request that had been refused as not retryable.",
    ),
    Sign.REPEATED_FAILURES: (Pattern.RETRY_STORM, "{calls} failed, one after another."),
    Sign.REPEATED_SUCCESSES: (
        Pattern.LOOP,
        "{calls} in a row made the same request with no pause, and each succeeded.",
    ),
    Sign.MANY_PAGES: (Pattern.ENUMERATION, "{calls} in a row asked for a further page."),
    Sign.MANY_REQUESTS: (
        Pattern.ENUMERATION,
        "{calls} in a short time each had other arguments, as in a walk over ids.",
    ),
    Sign.BUDGET_EXHAUSTED: (Pattern.ENUMERATION, "Refused {calls} past the tool's budget."),
    Sign.SENT_ANYWAY: (Pattern.WRITE_WHILE_UNRESOLVED, f"{{calls}} went out {_UNRESOLVED}."),
    Sign.TRIED_ANYWAY: (Pattern.WRITE_WHILE_UNRESOLVED, f"Refused {{calls}} {_UNRESOLVED}."),
    Sign.RESENT: (
        Pattern.HIDDEN_RETRY,
        "In {calls}, the tool's HTTP client sent again a request that may have taken effect.",
    ),
    Sign.RESEND_BLOCKED: (
        Pattern.HIDDEN_RETRY,
        "In {calls}, the tool's HTTP client tried to send a request again, and was held back.",
    ),
    Sign.LATE_EFFECT: (
        Pattern.SUSPECT_PROBE,
        "An effect showed after the probe had proved it absent, so the probe allows no retry.",
    ),
    Sign.MISSED_WRITES: (
        Pattern.SUSPECT_PROBE,
        "The probe missed three acknowledged writes in a row, so it allows no retry.",
    ),
    Sign.DAMAGED_RECORD: (
        Pattern.SUSPECT_PROBE,
        "The probe's record was damaged and may have held a suspicion, so it allows no retry.",
    ),
    Sign.SHARED_REF: (Pattern.SHARED_REF, "The probe gave one ref to two identities."),
}
_ORDER = {sign: place for place, sign in enumerate(Sign)}


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One pattern in the calls of one tool in one run."""

    sign: Sign
    calls: int  # How many calls showed `sign`.
    started: float  # The start of the first call involved.
    latest: Call
    onset: float = 0.0  # When the pattern began, or began again after a quiet `gap`.
    doubted: str | None = None  # The id of the earlier operation whose outcome was unknown.

    @property
    def pattern(self) -> Pattern:
        return _SIGNS[self.sign][0]

    @property
    def id(self) -> str:
        return f"{self.latest.stream}-{self.pattern}"

    @property
    def run_id(self) -> str | None:
        grouped_by, name = self.latest.group
        return name if grouped_by in ("run", "trace") else None

    @property
    def message(self) -> str:
        text = _SIGNS[self.sign][1].format(calls=f"{self.calls} call{'s' * (self.calls != 1)}")
        if self.pattern is Pattern.WRITE_WHILE_UNRESOLVED and not self.latest.declared:
            text += " The tool is undeclared, and may only read."
        return text

    def joined(self, other: "Finding") -> "Finding":
        """Merge two scans' results for one finding. Scans may overlap, so counts are not added."""
        primary = min(self, other, key=lambda found: (_ORDER[found.sign], -found.calls))
        later = max(self, other, key=lambda found: found.latest.position)
        started = min(self.started, other.started)
        return replace(later, sign=primary.sign, calls=primary.calls, started=started)


def describe_finding(finding: Finding) -> dict[str, Json]:
    call = finding.latest
    return {
        "finding": finding.pattern.value,
        "reason": finding.sign.value,
        "message": finding.message,
        "service": call.service,
        "tool": call.tool,
        "class": call.tool_class.value,
        "declared": call.declared,
        "grouped_by": call.group[0],
        "run_id": finding.run_id,
        "principal": call.principal,
        "surface": call.surface,
        "surface_version": call.surface_version,
        "calls": finding.calls,
        "trace_id": call.trace,
        "started": timestamp(finding.started),
        "last_seen": timestamp(call.start),
    }

"""The guard's decision: may this call be dispatched? It mirrors the table in docs/guard.md."""

from enum import StrEnum

from otel_effects.core.advice import Assessment, Next, State, can_resend, within_bounds
from otel_effects.core.evidence import Attempt, Relation, ResolutionKind, Transport
from otel_effects.core.history import History
from otel_effects.core.identity import idempotency_key
from otel_effects.core.verdict import Reason, Verdict

# Bounds the work and the storage that one operation can take.
MAX_DISPATCHES = 200


class Refusal(StrEnum):
    CLOSED = "closed"
    ALREADY_APPLIED = "already_applied"
    IN_FLIGHT = "in_flight"
    NEEDS_APPROVAL = "needs_approval"
    REQUEST_CHANGED = "request_changed"
    OUTCOME_UNKNOWN = "outcome_unknown"
    FALSE_SUCCESS = "false_success"
    INVALID_ARGUMENTS = "invalid_arguments"
    LEDGER_UNAVAILABLE = "ledger_unavailable"
    MISCONFIGURED = "misconfigured"
    # These come from a tool's limits and a principal's mandate, or from a provider's own.
    SCOPE_DENIED = "scope_denied"
    RATE_LIMITED = "rate_limited"
    BUDGET_EXHAUSTED = "budget_exhausted"
    VERB_RETIRED = "verb_retired"
    TOOL_FAILED = "tool_failed"


def refusal_for(call: Attempt, so_far: Assessment) -> Refusal | None:
    """Why `call` must not be dispatched, or None if it may be."""
    history = so_far.history
    if so_far.ruling:
        return Refusal.CLOSED if so_far.ruling is ResolutionKind.CLOSED else Refusal.ALREADY_APPLIED
    if history.pending:
        return Refusal.IN_FLIGHT
    if (approval := history.open_approval) and approval.request_hash == call.request_hash:
        return None
    # An open approval keeps the operation out of the queue, but allows no other request.
    if so_far.state is State.NEEDS_HUMAN or approval or history.open_undo:
        return Refusal.NEEDS_APPROVAL
    if any(attempt.request_hash != call.request_hash for attempt in history.live):
        return Refusal.REQUEST_CHANGED
    if history.live or history.links or history.readings:
        return _refusal_of_the_same_request(call, so_far)
    return None


def _refusal_of_the_same_request(call: Attempt, so_far: Assessment) -> Refusal | None:
    history, reason = so_far.history, so_far.reason
    if reason is Reason.EFFECT_PENDING:
        return Refusal.IN_FLIGHT
    if may_have_stopped_part_way(so_far):
        return Refusal.OUTCOME_UNKNOWN
    if so_far.verdict is Verdict.VERIFIED_APPLIED or reason is Reason.ACKNOWLEDGED:
        return Refusal.ALREADY_APPLIED
    # Only a waiter or a replayed turn meets these three. Any other call starts a new operation.
    if reason is Reason.EFFECT_FAILED:
        return Refusal.TOOL_FAILED
    if history.link(Relation.SUPERSEDED_BY):
        return Refusal.REQUEST_CHANGED
    successor = history.link(Relation.FOLLOWED_BY)
    if successor and successor.start > (history.ruled_out_at or 0):
        return Refusal.REQUEST_CHANGED
    unknown = reason is Reason.OUTCOME_UNKNOWN
    if reason is Reason.UNATTRIBUTED or (unknown and not can_resend(history, call, call.start)):
        return Refusal.OUTCOME_UNKNOWN
    if not within_bounds(history, call):
        return Refusal.NEEDS_APPROVAL
    if not history.live:
        # A sighting without an attempt: the effect exists, but this ledger did not dispatch it.
        return Refusal.NEEDS_APPROVAL if history.may_hold_an_effect else None
    safe = unknown or so_far.verdict is Verdict.VERIFIED_NOT_APPLIED
    return None if safe and len(history.dispatched) < MAX_DISPATCHES else Refusal.NEEDS_APPROVAL


def may_have_stopped_part_way(so_far: Assessment) -> bool:
    """An effect exists, but no call ran to its end, and the outcome check is not met."""
    succeeded = (attempt.transport is Transport.OK for attempt in so_far.history.live)
    return so_far.next is Next.VERIFY_OUTCOME and not any(succeeded)


def next_number(history: History) -> int:
    if not history.dispatched:
        return 1
    return max(attempt.number or 0 for attempt in history.dispatched) + 1


def next_key(operation_id: str, history: History) -> str:
    """The key for the next attempt. It changes only while no attempt may have applied."""
    for attempt in history.live:
        if attempt.key:
            return attempt.key
    first_live = history.live[0].number if history.live else None
    return idempotency_key(operation_id, first_live or next_number(history))

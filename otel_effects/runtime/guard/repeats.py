"""Whether a call is another attempt at its intent's current operation, or starts a new one."""

from enum import Enum, auto

from otel_effects.core.admission import MAX_DISPATCHES, Refusal
from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import Attempt, ResolutionKind, ToolClass
from otel_effects.core.verdict import Reason, Verdict
from otel_effects.runtime.guard.request import Request
from otel_effects.store.record import Record

A_LATER_UPSERT = "a later upsert"  # Who closes an upsert that is overwritten.
_VERIFIED = (Verdict.VERIFIED_APPLIED, Verdict.VERIFIED_NOT_APPLIED)
TELLING_REFUSALS = (Refusal.ALREADY_APPLIED, Refusal.REQUEST_CHANGED)  # They tell of a success.


class Cause(Enum):
    """Why a call starts a new operation."""

    FULL = auto()  # The current one has had all the dispatches that an operation can hold.
    OVERWRITE = auto()  # An upsert has other content.
    REPEAT = auto()  # The caller does it again on purpose.
    CORRECTION = auto()  # The current one had no effect, and cannot take this call.


def cause_of_new_operation(
    request: Request, record: Record, so_far: Assessment, now: float, *, same_turn: bool
) -> Cause | None:
    """None if the call belongs to `record`. `same_turn`: the call's turn has met it before."""
    history, contract = so_far.history, request.tool.contract
    if len(history.dispatched) >= MAX_DISPATCHES:
        harmless = not (history.live or history.sightings or so_far.ruling)
        if harmless or not contract.enforced:
            return Cause.FULL
    if not history.live or (history.pending and contract.enforced):
        return None
    changed = history.live[-1].request_hash != request.request_hash
    if contract.tool_class is ToolClass.UPSERT and changed:
        return Cause.OVERWRITE
    if history.pending:
        return None
    if request.allows_repeats and _is_allowed_repeat(request, record, so_far, now):
        return Cause.REPEAT
    later = not same_turn and _is_later(request, record, so_far, now)
    if later and _is_over(record, so_far):
        return Cause.REPEAT
    absent = so_far.verdict is Verdict.VERIFIED_NOT_APPLIED and not so_far.ruling
    if absent and (so_far.state is State.DONE or not contract.enforced):
        failed = so_far.reason is Reason.EFFECT_FAILED
        return Cause.CORRECTION if failed or (changed and (contract.supersedes or later)) else None
    return None


def is_unresolved(record: Record, so_far: Assessment, now: float) -> bool:
    """Whether a caller may still be retrying the operation."""
    if record.received:
        return so_far.reason in (Reason.EFFECT_PENDING, Reason.EFFECT_PARTIAL)
    return bool(so_far.history.live) and not _has_lapsed(so_far, now)


def outlasts_its_run(record: Record, so_far: Assessment, now: float) -> bool:
    """Whether the operation of an implicit run also blocks the same call in another."""
    needs_human = so_far.state is State.NEEDS_HUMAN
    return needs_human or _is_unheard(record, so_far) or is_unresolved(record, so_far, now)


def is_done_already(request: Request, record: Record, so_far: Assessment, now: float) -> bool:
    """Whether the call only repeats the operation's success, and so must not go out."""
    if record.subject.tool_class is ToolClass.UPSERT or not _has_succeeded(so_far):
        return False
    return cause_of_new_operation(request, record, so_far, now, same_turn=False) is None


def tells_of_success(request: Request, call: Attempt, so_far: Assessment, now: float) -> bool:
    """Whether the answer to `call` tells its caller of the success, so that a repeat may follow.

    Under `repeats: allow` it does not count before the deadline: there the agent's very next retry
    would be sent.
    """
    if request.shared_intent:
        counts = not request.allows_repeats or _is_past_deadline(so_far, now)
    else:
        counts = request.tool.contract.repeats not in (None, "allow", "refuse")
    told = call.replayed or call.error_type in TELLING_REFUSALS
    return counts and told and _has_succeeded(so_far)


def repeats_at(request: Request, so_far: Assessment) -> float | None:
    """When a call becomes a new operation, if `repeats` is a duration."""
    repeats, live = request.tool.contract.repeats, so_far.history.live
    if not (live and isinstance(repeats, float)):
        return None
    return max(attempt.end for attempt in live) + repeats


def _is_allowed_repeat(request: Request, record: Record, so_far: Assessment, now: float) -> bool:
    """Under `repeats: allow`, whether the call is a new one and not a retry."""
    # A client that got no answer says so by naming the same operation again.
    if request.remote and request.remote.operation_id == record.subject.id:
        return False
    if record.received and (request.call_id is None or request.call_id != record.call_id):
        return so_far.reason not in (Reason.EFFECT_PENDING, Reason.EFFECT_PARTIAL)
    return _has_lapsed(so_far, now) and not (request.shared_intent and _is_unheard(record, so_far))


def _is_unheard(record: Record, so_far: Assessment) -> bool:
    """Whether the operation has succeeded unknown to any caller. An upsert is safe to repeat."""
    is_upsert = record.subject.tool_class is ToolClass.UPSERT
    is_closed = so_far.ruling is ResolutionKind.CLOSED
    return _has_succeeded(so_far) and not (record.received or is_upsert or is_closed)


def _has_lapsed(so_far: Assessment, now: float) -> bool:
    """Whether the operation is settled and past its deadline, so that no retry is expected."""
    settled = so_far.state is State.DONE and (so_far.verdict in _VERIFIED or bool(so_far.ruling))
    return settled and _is_past_deadline(so_far, now)


def _is_past_deadline(so_far: Assessment, now: float) -> bool:
    """False while the operation waits for a person."""
    deadline = so_far.history.deadline
    return deadline is not None and now >= deadline and so_far.state is not State.NEEDS_HUMAN


def _is_later(request: Request, record: Record, so_far: Assessment, now: float) -> bool:
    """Whether the turn or the time that `repeats` asks for has come."""
    if (at := repeats_at(request, so_far)) is not None:
        return now >= at and (request.call_id is None or request.call_id != record.call_id)
    turn = request.counted_turn
    if turn is None or record.turn is None:
        return False
    return not record.turn_is_open and record.turn not in turn.unfinished


def _is_over(record: Record, so_far: Assessment) -> bool:
    """Whether the operation needs nothing more, and a caller has heard of its success."""
    if so_far.ruling is ResolutionKind.CLOSED:
        return True
    return record.received and _has_succeeded(so_far) and so_far.state is not State.NEEDS_HUMAN


def _has_succeeded(so_far: Assessment) -> bool:
    verified = so_far.verdict is Verdict.VERIFIED_APPLIED or so_far.ruling is ResolutionKind.APPLIED
    return verified or so_far.reason is Reason.ACKNOWLEDGED

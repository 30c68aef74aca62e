"""Advice: what should happen next, given the evidence and the time."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from otel_effects.core.evidence import (
    Attempt,
    Evidence,
    Relation,
    ResolutionKind,
    ToolClass,
    Transport,
)
from otel_effects.core.history import History
from otel_effects.core.schedule import next_outcome_check, next_probe
from otel_effects.core.verdict import Judgement, Reason, Verdict, judge

# Caps the expected length of a call. A crashed attempt ends only when its lease expires.
_LONGEST_EXPECTED_CALL = 600.0
# A call refused with this code was told to try again, so it must not block its own retry.
LEDGER_UNAVAILABLE = "ledger_unavailable"


class Next(StrEnum):
    NONE = "none"
    WAIT = "wait"
    VERIFY_OUTCOME = "verify_outcome"
    RETRY_SAME_REQUEST = "retry_same_request"
    FIX_REQUEST = "fix_request"
    ASK_HUMAN = "ask_human"
    COMPENSATE = "compensate"
    INVESTIGATE = "investigate"
    STOP = "stop"


class State(StrEnum):
    NEEDS_HUMAN = "needs_human"
    WAITING = "waiting"
    UNVERIFIED = "unverified"
    DONE = "done"


_REMEDIES = {
    Verdict.DUPLICATE_EFFECT: Next.COMPENSATE,
    Verdict.FALSE_SUCCESS: Next.INVESTIGATE,
    Verdict.UNSAFE_RETRY: Next.STOP,
}


class Assessment(Struct, frozen=True, kw_only=True):
    """The verdict on an operation, with the advice that follows from it at one moment."""

    history: History
    verdict: Verdict
    reason: Reason
    next: Next
    state: State
    retryable: bool
    ruling: ResolutionKind | None  # An `applied` or `closed` resolution that is still in force.
    probe_at: float | None
    outcome_check_at: float | None
    changes_at: float | None  # When the advice changes even if no evidence comes.

    @property
    def undo_at(self) -> float | None:
        """Since when an undo that a person has asked for is to be worked on."""
        return undo.start if (undo := self.history.open_undo) else None

    @property
    def is_undoing(self) -> bool:
        """An undo is open, and has not yet gone back to a person for taking too long."""
        return self.undo_at is not None and self.state is not State.NEEDS_HUMAN

    @property
    def awaited_probe_at(self) -> float | None:
        """As `probe_at`, for a caller that is waiting. It is never later."""
        judgement = Judgement(self.verdict, self.reason)
        return self.probe_at and next_probe(self.history, judgement, awaited=True)


def assess(evidence: Iterable[Evidence], now: float) -> Assessment:
    history = History(evidence)
    judgement = judge(history)
    ruling = _ruling_in_force(history, judgement) if history.resolutions else None
    deadline = history.deadline
    at_deadline = _advise(history, judgement, ruling, overdue=True)
    overdue = deadline is not None and now >= deadline
    # The deadline only ever turns advice into a call for a person.
    escalates = at_deadline[1] is State.NEEDS_HUMAN
    step, state = at_deadline
    if escalates and not overdue:
        step, state = _advise(history, judgement, ruling, overdue=False)
    changes_at = None if (step, state) == at_deadline else deadline

    may_resend = (
        judgement.reason is Reason.OUTCOME_UNKNOWN
        and state is State.WAITING
        and can_resend(history, history.attempts[-1], now)
        and within_bounds(history, history.attempts[-1])
    )
    undeclared = (
        escalates and history.dispatched and history.dispatched[-1].tool_class is ToolClass.UNKNOWN
    )
    if undeclared and state is State.NEEDS_HUMAN:
        state = State.UNVERIFIED  # An undeclared tool may be a read, so it raises no alert.
    checks_outcome = step is Next.VERIFY_OUTCOME and not _outcome_has_failed(history)

    return Assessment(
        history=history,
        verdict=judgement.verdict,
        reason=judgement.reason,
        next=step,
        state=state,
        retryable=may_resend or step is Next.RETRY_SAME_REQUEST,
        ruling=ruling,
        probe_at=_probe_after(ruling, history) if ruling else next_probe(history, judgement),
        outcome_check_at=next_outcome_check(history) if checks_outcome else None,
        changes_at=changes_at,
    )


def _probe_after(ruling: ResolutionKind, history: History) -> float | None:
    """A ruling ends the probes, but for one that a person asks for. `closed` ends that too."""
    return None if ruling is ResolutionKind.CLOSED else history.probe_asked_at


def can_resend(history: History, attempt: Attempt, now: float) -> bool:
    """Whether the provider will deduplicate `attempt` against those whose outcome is unknown."""
    if not attempt.terms.resend:
        return False
    if any(earlier.tool_class is not attempt.tool_class for earlier in history.uncleared):
        return False
    if attempt.tool_class is ToolClass.UPSERT:
        return True
    if attempt.tool_class is not ToolClass.KEYED or not all(a.key for a in history.uncleared):
        return False
    windows = [a.terms.key_window for a in (attempt, *history.live)]
    window = min((window for window in windows if window is not None), default=None)
    if window is None:
        return True
    call = min(max(a.end - a.start for a in history.live), _LONGEST_EXPECTED_CALL)
    return now + call + (attempt.terms.settle or 0) < history.live[0].start + window


def within_bounds(history: History, attempt: Attempt) -> bool:
    """Whether the terms of `attempt` allow one more dispatch without a person."""
    if not (spent := history.spent):
        return True
    return not attempt.terms.irreversible and spent < attempt.max_attempts


def _advise(
    history: History, judgement: Judgement, ruling: ResolutionKind | None, *, overdue: bool
) -> tuple[Next, State]:
    verdict, reason = judgement
    if ruling and ruling is ResolutionKind.CLOSED:
        return Next.NONE, State.DONE
    if history.acts and (advice := _advise_after_act(history, verdict, overdue=overdue)):
        return advice
    if verdict in _REMEDIES:
        return (Next.NONE, State.DONE) if ruling else (_REMEDIES[verdict], State.NEEDS_HUMAN)
    if history.links and in_conflict(history):
        return Next.INVESTIGATE, State.NEEDS_HUMAN
    if verdict is Verdict.VERIFIED_APPLIED:
        if overdue and not ruling and _may_have_a_second_effect(history):
            # No probe is left to see whether the second match becomes a duplicate.
            return Next.INVESTIGATE, State.NEEDS_HUMAN
        if _awaits_outcome(history):
            hopeless = overdue or _outcome_has_failed(history)
            return Next.VERIFY_OUTCOME, State.NEEDS_HUMAN if hopeless else State.WAITING
        return Next.NONE, State.DONE
    if verdict is Verdict.VERIFIED_NOT_APPLIED:
        return _advise_when_absent(history, overdue=overdue)
    if _has_no_more_to_learn(history, reason):
        return Next.NONE, State.UNVERIFIED
    # A `not_applied` leaves no attempts, and so no deadline at which a new match would be raised.
    contradicts_ruling = reason is Reason.UNATTRIBUTED and not history.attempts
    if overdue or reason is Reason.EFFECT_PARTIAL or contradicts_ruling:
        return Next.ASK_HUMAN, State.NEEDS_HUMAN
    return Next.WAIT, State.WAITING


def _advise_after_act(
    history: History, verdict: Verdict, *, overdue: bool
) -> tuple[Next, State] | None:
    """An operation leaves the queue while an act takes its course, and returns at the deadline."""
    if history.open_undo:
        return (Next.COMPENSATE, State.NEEDS_HUMAN) if overdue else (Next.WAIT, State.WAITING)
    if history.open_approval and not overdue:
        return Next.RETRY_SAME_REQUEST, State.WAITING
    if history.reopened and verdict not in _REMEDIES:
        return Next.ASK_HUMAN, State.NEEDS_HUMAN
    return None


def in_conflict(history: History) -> bool:
    """Whether a superseded operation has applied after all, and nobody has ruled on that since.

    It holds for that operation and for each one that took its place.
    """
    if conflict := history.link(Relation.CONFLICTS_WITH):
        ruled = any(r.start >= conflict.start for r in history.resolutions)
        if not ruled and conflict.start > (history.ruled_out_at or 0):
            return True
    superseded = history.link(Relation.SUPERSEDED_BY) is not None
    return superseded and history.may_hold_an_effect and not history.resolutions


def _may_have_a_second_effect(history: History) -> bool:
    """Whether the provider holds a pending or an unattributed match beside the done effect."""
    is_pending = bool(history.statuses) and history.refs != history.done_refs
    return is_pending or bool(history.unattributed)


def _has_no_more_to_learn(history: History, reason: Reason) -> bool:
    """Whether the verdict will stay open, though nothing points to a fault."""
    if reason is Reason.ACKNOWLEDGED:
        if not history.attempts[-1].terms.probed:
            return True
        if (answer := history.ambiguous_answer) is None:
            return False
        # A correction should be the only request that has landed. If a second match is failed or
        # pending, the done one may be the superseded request's. A later repeat explains a second.
        is_only_request = history.link(Relation.SUPERSEDES) and not history.successor
        return not (answer.unfinished and is_only_request)
    if reason is Reason.UNATTRIBUTED:  # The later operation answers for the effect that was found.
        return history.link(Relation.SUPERSEDED_BY) is not None
    return reason is Reason.NO_ATTEMPT


def _advise_when_absent(history: History, *, overdue: bool) -> tuple[Next, State]:
    if history.link(Relation.SUPERSEDED_BY):
        return Next.NONE, State.DONE
    if not history.attempts:
        return Next.RETRY_SAME_REQUEST, State.DONE
    last = history.attempts[-1]
    # The guard refused the agent's last call and no retry followed, so the work is still undone.
    abandoned = overdue and any(
        refusal.start >= last.start and refusal.error_type != LEDGER_UNAVAILABLE
        for refusal in history.refusals
    )
    if abandoned or not within_bounds(history, last) or absent_after_outage(history):
        return Next.ASK_HUMAN, State.NEEDS_HUMAN
    # After a live attempt, a changed request needs a new operation.
    if last.transport is Transport.REJECTED and not history.live:
        return Next.FIX_REQUEST, State.DONE
    return Next.RETRY_SAME_REQUEST, State.DONE


def absent_after_outage(history: History) -> bool:
    """Whether failing probes left the operation with a person before an answer showed no effect.

    That person may have done the work by hand, in a way that no probe can see.
    """
    if history.failure_before_late_answer is None:
        return False
    in_time = History(e for e in history.evidence if e.start < (history.deadline or 0))
    return judge(in_time).verdict is not Verdict.VERIFIED_NOT_APPLIED


def _awaits_outcome(history: History) -> bool:
    declared = any(attempt.terms.checks_outcome for attempt in history.attempts)
    return declared and not any(outcome.met for outcome in history.outcomes)


def _outcome_has_failed(history: History) -> bool:
    return any(outcome.final for outcome in history.outcomes)


def _ruling_in_force(history: History, judgement: Judgement) -> ResolutionKind | None:
    """The latest resolution, unless an attempt, a duplicate or a withdrawal came after it."""
    resolution = history.resolutions[-1]
    if history.reopened or (history.live and history.live[-1].start > resolution.start):
        return None
    if judgement.verdict is Verdict.DUPLICATE_EFFECT:
        seen = History(record for record in history.evidence if record.start <= resolution.start)
        if judge(seen).verdict is not Verdict.DUPLICATE_EFFECT:
            return None
    return resolution.ruling

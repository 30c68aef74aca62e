"""Decides whether a caller probes or sleeps, because the evidence that it needs may yet come."""

from otel_effects.contracts.contract import Contract
from otel_effects.core.admission import Refusal, may_have_stopped_part_way
from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import Authority, Doubt, Transport
from otel_effects.core.verdict import Reason
from otel_effects.runtime.guard.decisions import ProbeFirst, Progress, Wait
from otel_effects.runtime.reconcile.on_demand import LONGEST_PROBE_WAIT
from otel_effects.store.record import Record
from otel_effects.store.sql import earliest

_SHORTEST_SLEEP = 0.05
_LONGEST_SLEEP = 1.0
_SHORTEST_LOOK = 0.5  # The least time that a waiter gives a probe.
_UNKNOWN = Reason.OUTCOME_UNKNOWN, Reason.UNATTRIBUTED
_UNCONFIRMED = Reason.ACKNOWLEDGED, Reason.EFFECT_PENDING


def probe_first(
    contract: Contract, record: Record, so_far: Assessment, progress: Progress, now: float
) -> ProbeFirst | None:
    """A new caller probes ahead of the schedule. A waiter only does what is due."""
    if progress.probed or so_far.ruling or not (contract.probe or contract.outcome):
        return None
    if progress.bound_to is None:
        unconfirmed = contract.confirm and so_far.reason in _UNCONFIRMED
        unknown = so_far.reason in _UNKNOWN or may_have_stopped_part_way(so_far)
        doubted = contract.probe and contract.probe._doubts_rejections
        if not (unknown or unconfirmed or (doubted and so_far.reason is Reason.REFUSED)):
            return None
        is_held_back = now < end_of_confirm(contract, so_far)
        return ProbeFirst(record.subject.id, LONGEST_PROBE_WAIT, binds=is_held_back)
    due_at = earliest(so_far.awaited_probe_at, so_far.outcome_check_at)
    if due_at is None or max(due_at, record.claimed_until) > now:
        return None
    until = max(_end_of_wait(contract, progress), end_of_confirm(contract, so_far))
    return ProbeFirst(record.subject.id, min(max(until - now, _SHORTEST_LOOK), LONGEST_PROBE_WAIT))


def waits_until(code: Refusal, contract: Contract, so_far: Assessment, progress: Progress) -> float:
    """Until when a call waits in place of being refused with `code`. It may be in the past."""
    if code is Refusal.REQUEST_CHANGED:
        return 0.0  # A correction needs a new operation, which a waiter never starts.
    give_up = _end_of_wait(contract, progress)
    if code is Refusal.IN_FLIGHT or may_have_stopped_part_way(so_far):
        waits = so_far.state is State.WAITING or code is Refusal.IN_FLIGHT
    else:
        waits = _probe_may_answer(contract, so_far, give_up)
    return max(give_up if waits else 0.0, end_of_confirm(contract, so_far))


def end_of_confirm(contract: Contract, so_far: Assessment) -> float:
    """Until when a success that no probe has confirmed is held back from every caller."""
    if not contract.confirm or so_far.ruling:
        return 0.0
    if not (so_far.state is State.WAITING or _own_effect_may_still_show(so_far)):
        return 0.0
    ends = [attempt.end for attempt in so_far.history.live if attempt.transport is Transport.OK]
    return max(ends) + contract.confirm if ends and not so_far.history.sightings else 0.0


def sleep_until(
    until: float, record: Record, so_far: Assessment, progress: Progress, now: float
) -> Wait:
    """Sleeps grow with the time waited, and end early for a check that falls due."""
    waited = now - (progress.first_asked_at or now)
    wake_at = min(until, now + min(max(waited / 4, _SHORTEST_SLEEP), _LONGEST_SLEEP))
    due_at = earliest(so_far.awaited_probe_at, so_far.outcome_check_at)
    return Wait(record.subject.id, (due_at if due_at and now < due_at < wake_at else wake_at) - now)


def _own_effect_may_still_show(so_far: Assessment) -> bool:
    """Whether the probe has found only what may be a linked operation's effect, and a later probe
    can still find the ref that the call returned."""
    history = so_far.history
    return so_far.state is State.UNVERIFIED and bool(history.ambiguous_answer and history.refs)


def _end_of_wait(contract: Contract, progress: Progress) -> float:
    return (progress.first_asked_at or 0.0) + contract.wait if contract.wait else 0.0


def _probe_may_answer(contract: Contract, so_far: Assessment, give_up: float) -> bool:
    """Whether a probe before `give_up` can say more of an unknown outcome than the last one did."""
    probe, history = contract.probe, so_far.history
    if so_far.reason is not Reason.OUTCOME_UNKNOWN or so_far.state is not State.WAITING:
        return False
    if probe is None or probe.authority is Authority.HEURISTIC:
        return False
    # An effect shows `lag` after the call, or at the latest `lag` after `settle`.
    commits = max(attempt.end for attempt in history.live), history.settled_at
    # A suspicion for misses ends with the next write that is found, so it is worth waiting out.
    counted = (r for r in history.readings if r.doubt is not Doubt.MISSED_WRITES)
    answers = (r.start for r in counted if r.matches is not None and not r.reported)
    last_answer = max(answers, default=0.0)
    return any(last_answer < commit + probe.lag <= give_up for commit in commits)

"""Which of a person's acts still stand: what has been allowed or asked for, and is not yet used.

`acts` are those that no later decision has voided. Every sequence is in order of start.
"""

from collections.abc import Sequence

from otel_effects.core.evidence import (
    Act,
    ActKind,
    Attempt,
    Decision,
    Link,
    ProbeResult,
    Resolution,
)
from otel_effects.core.identity import derived_id


def last_of(kind: ActKind, acts: Sequence[Act]) -> Act | None:
    return next((act for act in reversed(acts) if act.act is kind), None)


def approved_attempts(acts: Sequence[Act], attempts: Sequence[Attempt]) -> set[str]:
    """The ids of the attempts on which an approval was spent."""
    spent_on = (_spent_on(act, attempts) for act in acts if act.act is ActKind.APPROVE)
    return {attempt.id for attempt in spent_on if attempt}


def unspent_approval(acts: Sequence[Act], attempts: Sequence[Attempt]) -> Act | None:
    approval = last_of(ActKind.APPROVE, acts)
    return approval if approval and not _spent_on(approval, attempts) else None


def has_begun(undo: Act, undo_links: Sequence[Link]) -> bool:
    """The reconciler links an operation to its undos before it sends any of them."""
    return any(set(link.refs) & set(undo.refs) for link in undo_links)


def closing_id(undo: Act) -> str:
    """The id of the ruling with which the reconciler says that `undo` is through."""
    return derived_id(undo.id, "closed")


def finished_undos(decisions: Sequence[Decision]) -> set[str]:
    """The ids of the undos that are through. Each stays so even if its ruling is withdrawn."""
    ids = {decision.id for decision in decisions}
    return {act.id for act in decisions if isinstance(act, Act) and closing_id(act) in ids}


def unanswered_probe_at(acts: Sequence[Act], readings: Sequence[ProbeResult]) -> float | None:
    """When a person asked for a probe that has not been made yet. A webhook is no probe."""
    if (asked := last_of(ActKind.PROBE_AGAIN, acts)) is None:
        return None
    is_made = any(r.start >= asked.start and not r.reported for r in readings)
    return None if is_made else asked.start


def is_reopened(acts: Sequence[Act], resolutions: Sequence[Resolution]) -> bool:
    """A withdrawal voids nothing if a dispatch has relied on the ruling. The operation is then
    open again until the next ruling."""
    ruled_at = resolutions[-1].start if resolutions else 0.0
    withdrawals = (act for act in acts if act.act is ActKind.WITHDRAW)
    return any(not act.voids and act.start > ruled_at for act in withdrawals)


def _spent_on(approval: Act, attempts: Sequence[Attempt]) -> Attempt | None:
    later = (attempt for attempt in attempts if attempt.start >= approval.start)
    return next((a for a in later if a.request_hash == approval.request_hash), None)

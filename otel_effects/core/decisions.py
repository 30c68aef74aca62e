"""What a person may do about an operation, and the evidence that each act leaves.

These rules mirror the table in docs/on-call.md.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from otel_effects.core.admission import MAX_DISPATCHES
from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import (
    A_LATER_UPSERT,
    MAX_REFS,
    Act,
    ActKind,
    Decision,
    Relation,
    Resolution,
    ResolutionKind,
)
from otel_effects.core.history import History
from otel_effects.core.identity import derived_id
from otel_effects.core.verdict import Reason

# Makes the decision's record, once it is given an id, times, a name and a note.
Unsigned = Callable[..., Decision]

_UNATTRIBUTED = "the provider holds an effect or a pending request that may be this operation's"
_STILL_RUNNING = "an attempt is still running, so it may yet apply; wait until it ends"


class NotAllowed(Exception):
    """The message says why, and what to do."""


class Choice(NamedTuple):
    """What a person has chosen to do.

    Attributes:
        request: For `approve`, a request hash or its start. It may be left out if the agent has
            made only one request.
        refs: For `undo`, the effects to take back.
    """

    kind: ResolutionKind | ActKind
    request: str | None = None
    refs: tuple[str, ...] = ()


class InLedger(NamedTuple):
    """An operation as this store's ledger has it, without the evidence from spans.

    Attributes:
        undos: For each ref whose undo has begun, that operation's id and assessment.
        latest: The id of the operation that the same call would meet now, if that is another one.
    """

    assessment: Assessment
    undos: Mapping[str, tuple[str, Assessment]]
    latest: str | None

    @property
    def history(self) -> History:
        return self.assessment.history


def evidence_version(history: History) -> str:
    """Changes with all that a person should see before ruling. Heartbeats, refusals and a probe
    that says the same again do not count, or a retrying agent would lock the person out."""
    # A colleague's request for a probe does not count either. Its answer does.
    decisions = (d for d in history.decisions if _kind_of(d) is not ActKind.PROBE_AGAIN)
    facts = {
        *((attempt.id, attempt.transport) for attempt in history.dispatched),
        *((r.authority, r.matches, r.refs, r.unfinished, r.request_hash) for r in history.readings),
        *(("unattributed", ref) for ref in history.unattributed),
        *(("uncleared", attempt.id) for attempt in history.uncleared),
        *(("outcome", outcome.met) for outcome in history.outcomes),
        *((record.id,) for record in (*decisions, *history.gaps, *history.links)),
        ("ruled out", history.ruled_out_at),
    }
    return derived_id(*sorted(map(ascii, facts)))


def decide(choice: Choice, known: Assessment, own: InLedger | None, now: float) -> Unsigned:
    """Raises `NotAllowed`.

    Args:
        choice: What the person wants.
        known: The operation as the person sees it, with the evidence from spans.
        own: The operation in this store's ledger, if it is there.
        now: The time.
    """
    if isinstance(choice.kind, ResolutionKind):
        return _ruling(choice.kind, known.history, own.history if own else History(()), now)
    if choice.kind is ActKind.WITHDRAW:
        return _withdrawal(known.history)
    # The other acts are for the agent's guard and reconciler, which trust only their own ledger.
    if own is None or not own.history.dispatched:
        raise NotAllowed("this store holds no call of the operation; run the command on its ledger")
    if own.history.pending:
        raise NotAllowed(_STILL_RUNNING)
    return _ACTS[choice.kind](choice, own)


def objection_to(
    kind: ResolutionKind | ActKind, known: Assessment, own: InLedger | None, now: float
) -> str | None:
    """Why no act of this kind can be made now, whichever request or refs are chosen."""
    choice = Choice(kind)
    if own:
        # If no ref is on offer, trying them all gives the reason.
        refs = refs_on_offer(own) or undoable_refs(own.history)
        choice = Choice(kind, next(iter(requests_in(own.history)), None), tuple(refs))
    try:
        decide(choice, known, own, now)
    except NotAllowed as objection:
        return str(objection)
    return None


def warning_for(choice: Choice, known: Assessment) -> str | None:
    """What a person should read before the act is recorded, if the evidence speaks against it."""
    history = known.history
    if choice.kind is ActKind.UNDO:
        return "; and ".join(_warnings_for_undo(choice.refs, history)) or None
    # A standing `not_applied` hides what it has set aside, and this ruling would replace it.
    hidden = {decision.id for decision in _revocable(history)}
    bare = History(record for record in history.evidence if record.id not in hidden)
    found = max([len(bare.done_refs), *map(bare.effects_in, bare.sightings)])
    if choice.kind is ResolutionKind.NOT_APPLIED and (sign := _sign_of_effect(bare, found)):
        return f"{sign}, and not_applied lets the agent make another"
    if choice.kind is ActKind.APPROVE and history.unattributed:
        return f"{_UNATTRIBUTED}, and approve lets the agent make another"
    if choice.kind is ResolutionKind.APPLIED and found > 1:
        return f"the provider holds {found} effects, and applied leaves them all in place"
    if choice.kind is ResolutionKind.APPLIED and _is_proven_absent(bare):
        return "a probe has proved that there is no effect, and applied leaves the work undone"
    return None


def refs_on_offer(own: InLedger) -> list[str]:
    """The effects that an undo may name now. An undo that is open can only be asked for again."""
    if undo := own.history.open_undo:
        return list(undo.refs)
    return [ref for ref in undoable_refs(own.history) if not _obstacle_to_undoing(ref, own)]


def undoable_refs(history: History) -> list[str]:
    """The effects that the ledger holds. `history` must be the ledger's own."""
    return history.done_refs[:MAX_REFS]


def requests_in(history: History) -> list[str]:
    """The hashes of the requests that the agent has made or tried to make, the latest first."""
    calls = sorted([*history.attempts, *history.refusals], key=lambda call: -call.start)
    return list(dict.fromkeys(call.request_hash for call in calls))


def _sign_of_effect(history: History, found: int) -> str | None:
    if history.sightings:
        return f"a probe has found {found} effect(s)"
    if history.may_hold_an_effect:
        return "the provider holds an effect that is pending or partial"
    if history.has_effect_or_success:
        return "the tool has reported an effect"
    return _UNATTRIBUTED if history.unattributed else None


def _is_proven_absent(history: History) -> bool:
    if history.may_hold_an_effect or history.unattributed or history.rests_on_suspect_probe:
        return False
    return bool(history.live) and all(map(history.cleared_by, history.live))


def _warnings_for_undo(refs: tuple[str, ...], history: History) -> Iterator[str]:
    if not any(attempt.terms.compensates for attempt in history.dispatched):
        yield "the tool had no `compensate` when it was called; nothing is undone until it has"
    undone = {ref for link in history.undo_links for ref in link.refs}
    if len(history.done_refs) > 1 and undone.union(refs) >= set(history.done_refs):
        yield "this undoes every effect, and leaves none of them in place"


def _ruling(kind: ResolutionKind, known: History, own: History, now: float) -> Unsigned:
    if kind is ResolutionKind.NOT_APPLIED:
        _check_settled(known, own, now)
    # A ruling ends what earlier acts have allowed, and corrects a `not_applied` that is wrong.
    revocable = _revocable(known)
    contradicts = kind is ResolutionKind.APPLIED or (
        kind is ResolutionKind.CLOSED
        and History(record for record in known.evidence if record not in revocable).refs
    )
    replaced = [
        decision.id
        for decision in (*revocable, *filter(None, [known.open_undo]))
        if isinstance(decision, Act)
        or (contradicts and decision.ruling is ResolutionKind.NOT_APPLIED)
    ]
    return partial(Resolution, ruling=kind, voids=tuple(dict.fromkeys(replaced)))


def _check_settled(known: History, own: History, now: float) -> None:
    """The ledger is asked by itself too, so that no span can shorten the wait."""
    # An attempt known only from spans has no lease. It is given up once silent to its deadline.
    if own.pending or (known.pending and now < (known.deadline or 0)):
        raise NotAllowed(_STILL_RUNNING)
    settled_at = max((history.settled_at for history in (own, known) if history.live), default=0)
    if now < settled_at:
        wait = math.ceil(settled_at - now)
        raise NotAllowed(
            f"the last request may still land; look again in {wait} s, when it has settled"
        )


def _withdrawal(history: History) -> Unsigned:
    if revocable := _revocable(history):
        voids = tuple(decision.id for decision in revocable)
        return partial(Act, act=ActKind.WITHDRAW, voids=voids)
    if history.open_undo:
        raise NotAllowed("the undo has begun, and cannot be taken back; a ruling stops its retries")
    if history.ruled_out_at is None or history.reopened:
        raise NotAllowed("there is no ruling to withdraw")
    return partial(Act, act=ActKind.WITHDRAW)  # A dispatch has relied on the ruling, so it stays.


def _revocable(history: History) -> list[Decision]:
    """The decisions that stand, and on which nothing has been sent."""
    last_sent = max((attempt.start for attempt in history.dispatched), default=0.0)
    unspent = history.open_approval, history.open_allowance
    undo = None if history.undo_has_begun else history.open_undo
    return [
        *(
            ruling
            for ruling in history.decisions
            if isinstance(ruling, Resolution)
            and ruling.id not in history.voided
            and ruling.by != A_LATER_UPSERT
            and (ruling.ruling is not ResolutionKind.NOT_APPLIED or ruling.start > last_sent)
        ),
        *filter(None, (*unspent, undo)),
    ]


def _probe_again(_: Choice, own: InLedger) -> Unsigned:
    if not own.history.dispatched[-1].terms.probed:
        raise NotAllowed("the tool had no probe when it was called; look at the provider yourself")
    if own.assessment.ruling is ResolutionKind.CLOSED:
        raise NotAllowed("the operation is closed; withdraw that ruling first")
    return partial(Act, act=ActKind.PROBE_AGAIN)


def _allow_again(_: Choice, own: InLedger) -> Unsigned:
    _check_is_latest(own)
    if any(link.relation is Relation.UNDOES for link in own.history.undo_links):
        raise NotAllowed("this is an undo, which is made once; resolve it, or approve a retry")
    if own.history.open_allowance:
        raise NotAllowed("the next call is allowed already")
    if own.history.open_approval:
        raise NotAllowed("a retry is approved already; withdraw that first")
    return partial(Act, act=ActKind.ALLOW_AGAIN)


def _approval(choice: Choice, own: InLedger) -> Unsigned:
    history = own.history
    _check_is_latest(own)
    _check_is_open(own)
    if history.has_effect_or_success:
        raise NotAllowed("the effect exists or was acknowledged; to do it twice, allow it again")
    if history.open_approval or history.open_allowance:
        raise NotAllowed("one more call is allowed already; withdraw that first")
    if history.unattributed and not history.live:
        raise NotAllowed(f"{_UNATTRIBUTED}; rule applied or not_applied first")
    if not history.live:
        raise NotAllowed("no attempt may have applied, so the next call needs no approval")
    if len(history.dispatched) >= MAX_DISPATCHES:
        raise NotAllowed("the operation has had all the attempts that it can hold; allow it again")
    start = (choice.request or "").strip().lower()
    requests = requests_in(history)
    # The last call is no default: it may have come after the person looked, in other words.
    if len(named := [request for request in requests if request.startswith(start)]) != 1:
        known = ", ".join(request[:8] for request in requests)
        raise NotAllowed(f"name one of the requests on the operation's timeline: {known}")
    return partial(Act, act=ActKind.APPROVE, request_hash=named[0])


def _undo(choice: Choice, own: InLedger) -> Unsigned:
    history, refs = own.history, tuple(dict.fromkeys(choice.refs))
    _check_is_open(own)
    if not (held := undoable_refs(history)):
        raise NotAllowed("the ledger holds no effect of this operation")
    if not refs or set(refs) - set(held):
        raise NotAllowed(f"pick from the effects that the ledger holds: {', '.join(held)}")
    # Two people who each pick another of two charges would otherwise refund both.
    earlier = history.open_undo
    if earlier and (own.assessment.is_undoing or set(refs) != set(earlier.refs)):
        raise NotAllowed(f"{earlier.by} has asked to undo {', '.join(earlier.refs)} already")
    for ref in refs:
        if obstacle := _obstacle_to_undoing(ref, own):
            raise NotAllowed(obstacle)
    return partial(Act, act=ActKind.UNDO, refs=refs, voids=(earlier.id,) if earlier else ())


def _obstacle_to_undoing(ref: str, own: InLedger) -> str | None:
    """Why asking again for this ref's undo would neither send it nor complete it.

    A ref has one undo operation for good, so that the ref cannot be undone twice.
    """
    if ref not in own.undos:
        return None
    operation_id, earlier = own.undos[ref]
    lead = f"operation {operation_id} is the undo of {ref}, and"
    if earlier.ruling is ResolutionKind.CLOSED:
        return f"{lead} is closed; withdraw that ruling first"
    is_stuck = earlier.state is State.NEEDS_HUMAN or earlier.reason is Reason.EFFECT_FAILED
    if not is_stuck or earlier.history.open_approval:
        return None
    return f"{lead} is not through; resolve that operation first, as not_applied to send it again"


def _check_is_open(own: InLedger) -> None:
    if ruling := own.assessment.ruling:
        raise NotAllowed(f"the operation is resolved as {ruling}; withdraw that ruling first")


def _check_is_latest(own: InLedger) -> None:
    """The agent's next call meets only the latest operation, so no other's allowance is used."""
    successor = own.history.successor
    if later := own.latest or (successor and successor.operation_id):
        raise NotAllowed(f"operation {later} has come after it; act on that one")


def _kind_of(decision: Decision) -> ResolutionKind | ActKind:
    return decision.act if isinstance(decision, Act) else decision.ruling


_ACTS: dict[ActKind, Callable[[Choice, InLedger], Unsigned]] = {
    ActKind.PROBE_AGAIN: _probe_again,
    ActKind.ALLOW_AGAIN: _allow_again,
    ActKind.APPROVE: _approval,
    ActKind.UNDO: _undo,
}

"""Says which of a probe's matches are the operation's own.

A probe that matches on a business key also sees the effects of the operations linked to this one.
"""

from collections.abc import Iterator
from typing import NamedTuple

from otel_effects.contracts.probe import Match, has_failed, status_of
from otel_effects.core.evidence import MAX_REFS, Attempt, RefStatus, Relation, ToolClass
from otel_effects.core.history import History
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.ledger.links import carried_refs, relatives
from otel_effects.store.record import Record


class LateMatch(NamedTuple):
    """A match that concerns a superseded operation, whose own probes may have ended."""

    operation_id: str
    match: Match
    is_its_own: bool = False  # True if the match's hash shows so. Otherwise it only may be.


class Attribution(NamedTuple):
    matches: list[Match]
    certain: bool = True  # False if the matches may as well be a linked operation's.
    unattributed: tuple[str, ...] = ()  # As in `ProbeResult`.
    accounted_for: tuple[str, ...] = ()
    late: tuple[LateMatch, ...] = ()


class _Candidate:
    """An operation that may have made an effect, with all that can tie an effect to it."""

    def __init__(self, record: Record) -> None:
        self.id, self.history = record.subject.id, History(record.evidence)
        self.refs = {*self.history.refs, *self.history.statuses}
        self.hashes = {attempt.request_hash for attempt in self.history.live} | {record.own_hash}
        self.hashes.discard(None)
        self.is_superseded = self.history.link(Relation.SUPERSEDED_BY) is not None

    def keep_only_returned_refs(self, found: list[Match]) -> None:
        """One of a successor's several effects may be the superseded request's, landed late.

        Only the effects in `found` count: a false success names one that does not exist.
        """
        if len({match.ref for match in found}.intersection(self.history.refs)) > 1:
            self.refs = {attempt.ref for attempt in self.history.live if attempt.ref}

    def may_own_more(self, found: list[Match]) -> bool:
        """Whether it has sent a request whose effect no ref accounts for.

        A ref accounts for the attempts that named none only if its effect was found: a result's
        ref may be false, and a failed or pending one says nothing of another attempt.
        """
        history = self.history
        named = {attempt.ref for attempt in history.live}
        failed = {ref for ref, status in history.statuses.items() if status is RefStatus.FAILED}
        without_ref = {_request_of(attempt) for attempt in history.live if attempt.ref is None}
        without_ref -= {_request_of(attempt) for attempt in history.live if attempt.ref in failed}
        if len(without_ref) <= len(failed - named):
            return False  # For each such request there is a failed effect that no result named.
        unconfirmed = named - {match.ref for match in _effects(found)}
        return not history.sightings and unconfirmed.issuperset(history.refs)


def attribute(
    found: list[Match], record: Record, transaction: LedgerTransaction, *, by_id: bool
) -> Attribution:
    """`by_id` says that the probe has looked for the operation's own id or key."""
    ours = _Candidate(record)
    if not (found and ours.history.links):
        return Attribution(found)
    others = [] if by_id else [_Candidate(other) for other in relatives(transaction, record)]
    if ours.is_superseded:
        for other in others:
            other.keep_only_returned_refs(found)
    own, untied, late = _tie(found, ours, others)
    if by_id and not (own or untied):
        # The id says that these effects are ours, and their refs say that they are earlier ones.
        return Attribution(found, certain=False)

    unattributed_so_far = ours.history.unattributed
    # An earlier answer had these refs, and this one does not, as when a listing has a time window.
    unlisted = unattributed_so_far - _refs(found)
    # Our hash on a match rules out the operations that never sent that request.
    hashes = {match.request_hash for match in untied} | ({None} if unlisted else set())
    # The linked operations that may have made an untied match.
    claimants = [
        c for c in others if c.may_own_more(found) and (hashes - ours.hashes or hashes & c.hashes)
    ]
    # The calls that should have made an effect, and whose effect is not accounted for.
    expected = sum(bool(c.history.uncleared) for c in (claimants if own else (*claimants, ours)))
    # More effects than calls that should have made one are a duplicate, whoever made them.
    is_duplicate = len(_effects(untied)) > expected and len(_effects(own + untied)) > 1
    if is_duplicate or not claimants:
        own, untied = own + untied, []
    unattributed = [match for match in untied if not has_failed(match)]
    if own and len(unattributed) + len(unlisted) <= expected:
        unattributed, unlisted = [], set()  # They belong to the calls that should have made one.
    elif own:  # A request that was verified absent may have landed after all.
        superseded = [c for c in claimants if c.is_superseded]
        late += [LateMatch(c.id, match) for c in superseded for match in unattributed[:MAX_REFS]]
    accounted_for = unattributed_so_far - unlisted - _refs(unattributed)
    return Attribution(
        own or untied,
        certain=bool(own or not untied),
        unattributed=tuple(sorted(_refs(unattributed))[:MAX_REFS]),
        accounted_for=tuple(sorted(accounted_for)[:MAX_REFS]),
        late=(*late, *_failed_possible_matches(found, others)),
    )


def _tie(
    found: list[Match], ours: _Candidate, others: list[_Candidate]
) -> tuple[list[Match], list[Match], list[LateMatch]]:
    """Sorts the matches by their refs and hashes. It returns ours, those that are tied to no one
    operation, and the new ones of superseded operations. Any other is a linked operation's."""
    their_refs = set(carried_refs(ours.history)).union(*(other.refs for other in others))
    own, untied, late = [], [], []
    for match in found:
        if match.ref in ours.refs:
            own.append(match)
        elif match.ref not in their_refs:
            senders = [c for c in (ours, *others) if match.request_hash in c.hashes]
            if senders == [ours]:
                own.append(match)
            elif not senders or ours in senders:
                untied.append(match)
            elif len(senders) == 1 and senders[0].is_superseded:
                late.append(LateMatch(senders[0].id, match, is_its_own=True))
    return own, untied, late


def _failed_possible_matches(found: list[Match], others: list[_Candidate]) -> Iterator[LateMatch]:
    """The failed matches that a superseded operation still holds as unattributed."""
    for other in others:
        refs = other.history.unattributed if other.is_superseded else ()
        yield from (LateMatch(other.id, m) for m in found if m.ref in refs and has_failed(m))


def _request_of(attempt: Attempt) -> str:
    """Attempts that share an idempotency key are one request, and make one effect between them."""
    return attempt.key if attempt.tool_class is ToolClass.KEYED and attempt.key else attempt.id


def _refs(matches: list[Match]) -> set[str]:
    return {str(match.ref) for match in matches}


def _effects(matches: list[Match]) -> list[Match]:
    """The matches that have taken effect, in whole or in part."""
    return [m for m in matches if status_of(m.status) in (RefStatus.DONE, RefStatus.PARTIAL)]

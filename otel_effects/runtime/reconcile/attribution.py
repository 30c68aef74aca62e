"""Says which of a probe's matches are the operation's own.

A probe that matches on a business key also sees the effects of the operations linked to this one.
"""

from typing import NamedTuple

from otel_effects.contracts.probe import Match, status_of
from otel_effects.core.evidence import RefStatus, Relation
from otel_effects.core.history import History
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.ledger.links import carried_refs, relatives
from otel_effects.store.record import Record


class LateMatch(NamedTuple):
    """News for a superseded operation, whose own probes may have ended."""

    operation_id: str
    match: Match
    certain: bool  # True if the match's hash shows that this request has applied.


class Attribution(NamedTuple):
    matches: list[Match]
    certain: bool = True  # False if the matches may as well be a linked operation's.
    # Beside the operation's own matches, those that have not failed and may be anybody's.
    unattributed: int = 0
    late: tuple[LateMatch, ...] = ()


class _Candidate:
    """An operation that may have made an effect, with all that can tie an effect to it."""

    def __init__(self, record: Record) -> None:
        self.id, self.history = record.subject.id, History(record.evidence)
        self.refs = {*self.history.refs, *self.history.statuses}
        self.hashes = {attempt.request_hash for attempt in self.history.live} | {record.own_hash}
        self.hashes.discard(None)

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
        if None not in named or failed - named:
            return False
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
    if ours.history.link(Relation.SUPERSEDED_BY):
        for other in others:
            other.keep_only_returned_refs(found)
    their_refs = set(carried_refs(ours.history)).union(*(other.refs for other in others))
    # `untied` holds the matches that neither a ref nor a hash ties to one operation.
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
            elif len(senders) == 1 and senders[0].history.link(Relation.SUPERSEDED_BY):
                late.append(LateMatch(senders[0].id, match, certain=True))

    if by_id and not (own or untied):
        # The id says that these effects are ours, and their refs say that they are earlier ones.
        return Attribution(found, certain=False)
    # Our hash on a match rules out the operations that never sent that request.
    hashes = {match.request_hash for match in untied}
    claimants = [
        c for c in others if c.may_own_more(found) and (hashes - ours.hashes or hashes & c.hashes)
    ]
    # The calls that should have made an effect, and whose effect is not accounted for.
    expected = sum(bool(c.history.uncleared) for c in (claimants if own else (*claimants, ours)))
    # More effects than calls that should have made one are a duplicate, whoever made them.
    is_duplicate = len(_effects(untied)) > expected and len(_effects(own + untied)) > 1
    if not (claimants and untied) or is_duplicate:
        return Attribution(own + untied, late=tuple(late))
    if not own:
        return Attribution(untied, certain=False, late=tuple(late))
    # A match that no call should have made is a request's that was thought to have had no effect.
    strays = [match for match in untied if status_of(match.status) is not RefStatus.FAILED]
    if unexpected := max(len(strays) - expected, 0):
        superseded = (c for c in claimants if c.history.link(Relation.SUPERSEDED_BY))
        late += [LateMatch(c.id, strays[0], certain=False) for c in superseded]
    return Attribution(own, unattributed=unexpected, late=tuple(late))


def _effects(matches: list[Match]) -> list[Match]:
    """The matches that have taken effect, in whole or in part."""
    return [m for m in matches if status_of(m.status) in (RefStatus.DONE, RefStatus.PARTIAL)]

"""The processor's record of an operation. Anyone who can send spans can influence it, so it is
stored apart from the ledger. The guard lets it add a refusal but never remove one."""

import math
from collections.abc import Collection, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from otel_effects.core.advice import State, assess
from otel_effects.core.aggregate import Status
from otel_effects.core.evidence import (
    LEASE_EXPIRED,
    Attempt,
    Decision,
    Evidence,
    Resolution,
    ResolutionKind,
    Subject,
    is_pending,
    is_refusal,
    is_reported,
    merge,
    prevailing,
)
from otel_effects.core.history import History
from otel_effects.store.sql import Session, decode, encode
from otel_effects.store.terms import refs_and_traces

MAX_CLOCK_SKEW = 300.0  # How far ahead of us a span may be dated, and keep its date.


class Observed(Struct, kw_only=True, omit_defaults=True):
    subject: Subject
    from_spans: list[Evidence] = field(default_factory=list, name="heard")
    recorded: list[Evidence] = field(default_factory=list)  # A copy of the ledger's.
    refusals: int = 0
    updated_at: float = 0.0
    status: Status | None = field(default=None, name="standing")
    status_since: float = field(default=0.0, name="standing_since")
    announced: Status | None = None
    concluded: bool = False  # The time-to-verdict metric has been recorded.
    # The ids of the reported decisions that a person had before them when they acted here.
    seen_by_operator: list[str] = field(default_factory=list)
    terms: list[int] = field(default_factory=list)  # Its rows in `effect_terms`.
    # The runs that its calls' spans name, each with its tenant's digest, or "" if it has none.
    runs: list[tuple[str, str]] = field(default_factory=list)

    def search_values(self) -> list[str]:
        """What the operation can be found by, apart from what only the ledger knows."""
        run_ids = filter(None, [self.subject.run_id, *(run_id for run_id, _ in self.runs)])
        return [*run_ids, *refs_and_traces([*self.recorded, *self.from_spans])]

    @property
    def evidence(self) -> list[Evidence]:
        return combine(self.recorded, self)


def combine(recorded: Sequence[Evidence], observed: Observed) -> list[Evidence]:
    """The ledger's evidence with that of the spans, as far as a sender of spans may have a say.

    No span overrules a ruling that was entered here, or keeps the ledger's operation from a person.
    """
    from_spans = observed.from_spans
    dispatched_here = any(isinstance(r, Attempt) and not is_refusal(r) for r in recorded)
    if reported := [record for record in from_spans if is_reported(record)]:
        counted = () if dispatched_here else _counted(reported, recorded, observed)
        from_spans = [r for r in from_spans if not is_reported(r) or r.id in counted]
    if not recorded:
        return from_spans
    both = with_spans(recorded, from_spans)
    has_news = dispatched_here and _adds_to(recorded, both)
    if has_news and _keeps_from_a_person(recorded, both, since=observed.updated_at):
        return _with_span_ids(recorded, from_spans)
    return both


def with_spans(recorded: Sequence[Evidence], from_spans: Sequence[Evidence]) -> list[Evidence]:
    """Merge both sources. The ledger wins conflicts, unless it does not know how a call ended."""
    by_id = {record.id: record for record in _with_span_ids(recorded, from_spans)}
    for record in from_spans:
        own = by_id.setdefault(record.id, record)
        if _end_is_unknown(own) and isinstance(record, Attempt):
            by_id[record.id] = prevailing(own, record)
    return merge(by_id.values())


def with_every_span(recorded: Sequence[Evidence], observed: Observed) -> list[Evidence]:
    """With all that spans say of calls and effects. Use it only to add an objection."""
    return with_spans(recorded, [r for r in observed.from_spans if not is_reported(r)])


def note_ruling(observed: Observed, seen: Sequence[Evidence]) -> None:
    """Call this when a person acts here on the evidence `seen`."""
    observed.seen_by_operator = [record.id for record in seen if is_reported(record)]


def bring_back_from_the_future(observed: Observed, now: float) -> bool:
    """Date to `now` the spans that claim to lie far ahead. Returns whether there were any.

    An act is dated after the evidence, so one such span would put off the ledger's probes,
    deadlines and leases until its own date.
    """
    ahead = {record.id for record in observed.from_spans if record.end > now + MAX_CLOCK_SKEW}
    observed.from_spans = merge(
        replace(record, start=min(record.start, now), end=now) if record.id in ahead else record
        for record in observed.from_spans
    )
    return bool(ahead)


def _counted(
    reported: Sequence[Evidence], recorded: Sequence[Evidence], observed: Observed
) -> Collection[str]:
    """The ids of the reported decisions that do not overrule what was entered here."""
    entered = History(r for r in (*recorded, *observed.from_spans) if not is_reported(r))
    rulings = [d for d in entered.decisions if isinstance(d, Resolution)]
    standing = [ruling for ruling in rulings if ruling.id not in entered.voided]
    if not standing:
        return {record.id for record in reported}
    # A `not_applied` is spent by the retry that it allows. Later rulings are about that retry.
    is_spent = standing[-1].ruling is ResolutionKind.NOT_APPLIED and entered.attempts
    free_after = entered.attempts[0].start if is_spent else math.inf
    own_ids = {decision.id for decision in entered.decisions}
    # A sender can give a later ruling the id of one that was seen, so the time is checked too.
    last_entered_at = entered.decisions[-1].start
    seen = {r.id for r in reported if r.start < last_entered_at} & set(observed.seen_by_operator)
    return {
        record.id
        for record in reported
        if isinstance(record, Decision)
        and (record.id in seen or record.start > free_after)
        and own_ids.isdisjoint(record.voids)
    }


def _with_span_ids(recorded: Sequence[Evidence], from_spans: Sequence[Evidence]) -> list[Evidence]:
    """The ledger has only the id of each record's parent span. A decision keeps having none."""
    spans = {record.id: record.span for record in from_spans}
    return [
        replace(own, span=spans[own.id])
        if own.id in spans and not isinstance(own, Decision)
        else own
        for own in recorded
    ]


def _adds_to(recorded: Sequence[Evidence], both: Sequence[Evidence]) -> bool:
    return len(both) > len(recorded) or any(map(_end_is_unknown, recorded))


def _keeps_from_a_person(
    recorded: Sequence[Evidence], both: Sequence[Evidence], since: float
) -> bool:
    """Whether, at some moment from `since` on, only the ledger by itself needs a person.

    Time only ever turns advice into a call for a person, so the first such moment decides.
    """
    own = assess(recorded, since)
    needed_from = since if own.state is State.NEEDS_HUMAN else own.changes_at
    if needed_from is None or assess(both, needed_from).state is State.NEEDS_HUMAN:
        return False
    return assess(recorded, needed_from).state is State.NEEDS_HUMAN  # Not for an undeclared tool.


def _end_is_unknown(own: Evidence) -> bool:
    """A process may have exported an attempt's end, and died before writing it to the ledger."""
    return is_pending(own) or (isinstance(own, Attempt) and own.error_type == LEASE_EXPIRED)


def observed_by_id(session: Session, operation_id: str) -> Observed | None:
    rows = session.rows("SELECT record FROM effect_observations WHERE id = ?", operation_id)
    return decode(Observed, operation_id, rows[0][0], "effect_observations") if rows else None


def amend(session: Session, observed: Observed, now: float) -> None:
    """Save `observed` and mark it as due, so that a processor judges it again."""
    observed.updated_at = now
    session.execute(
        "UPDATE effect_observations SET record = ?, due_at = ? WHERE id = ?",
        (encode(observed), now, observed.subject.id),
    )

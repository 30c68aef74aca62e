"""Links between the operations of one intent: a repeat on purpose, and a corrected request."""

from collections.abc import Callable, Iterator

from otel_effects.core.evidence import Link, ProbeResult, RefStatus, Relation
from otel_effects.core.history import History
from otel_effects.core.identity import derived_id
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.ledger.suspicion import with_suspicion
from otel_effects.store.record import Record

MAX_CARRIED_REFS = 1000
MAX_RELATIVES = 50  # In each direction. The carried refs stand for the operations before these.
_EARLIER = Relation.FOLLOWS, Relation.SUPERSEDES
_LATER = Relation.FOLLOWED_BY, Relation.SUPERSEDED_BY
_INVERSE = dict(zip(_EARLIER, _LATER, strict=True))


def link(
    transaction: LedgerTransaction, earlier: Record, later: Record, relation: Relation, spent: int
) -> None:
    """Record on both operations that `later` follows or supersedes `earlier`."""
    history = History(earlier.evidence)
    failed = [ref for ref, status in history.statuses.items() if status is RefStatus.FAILED]
    refs = (*carried_refs(history), *history.refs, *filter(None, failed))[-MAX_CARRIED_REFS:]
    add_link(transaction, earlier, _INVERSE[relation], later)
    add_link(transaction, later, relation, earlier, refs, spent)


def carried_refs(history: History) -> tuple[str, ...]:
    return found.refs if (found := history.link(*_EARLIER)) else ()


def relatives(transaction: LedgerTransaction, record: Record) -> list[Record]:
    """The nearest linked operations, earlier and later. They are not locked."""
    peek = transaction.sql.peek
    return [*_chain(record, _EARLIER, peek), *_chain(record, _LATER, peek)]


def add_reading(transaction: LedgerTransaction, record: Record, reading: ProbeResult) -> None:
    """Save what a probe found. An effect of a superseded operation concerns its successors too."""
    history = History([*record.evidence, reading])
    if history.link(Relation.SUPERSEDED_BY) and history.may_hold_an_effect:
        for successor in _chain(record, (Relation.SUPERSEDED_BY,), transaction.get):
            if not History(successor.evidence).link(Relation.CONFLICTS_WITH):
                add_link(transaction, successor, Relation.CONFLICTS_WITH, record)
    # This comes last, because a probe's record must be locked after every operation.
    transaction.add(record, with_suspicion(transaction, record, reading))


def _chain(
    record: Record, relations: tuple[Relation, ...], read: Callable[[str], Record | None]
) -> Iterator[Record]:
    for _ in range(MAX_RELATIVES):
        step = History(record.evidence).link(*relations)
        if step is None or (other := read(step.operation_id)) is None:
            return
        yield (record := other)


def add_link(
    transaction: LedgerTransaction,
    record: Record,
    relation: Relation,
    other: Record,
    refs: tuple[str, ...] = (),
    spent: int = 0,
) -> None:
    at = max([transaction.now, *(known.start for known in record.evidence)])
    span = next((known.span for known in (*record.evidence, *other.evidence) if known.span), None)
    evidence = Link(
        id=derived_id(record.subject.id, relation.value, other.subject.id),
        start=at,
        end=at,
        span=span,
        relation=relation,
        operation_id=other.subject.id,
        refs=refs,
        spent=spent,
    )
    transaction.add(record, evidence)

"""Reads operations from the ledger and the processor's table, merging those that are in both.

Never save these records: that would put untrusted evidence from spans into the ledger.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from otel_effects.core.evidence import Attempt
from otel_effects.store.base import Store
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.index import id_condition
from otel_effects.store.observed import Observed, combine
from otel_effects.store.record import Record
from otel_effects.store.sql import Session, damaged, decode, marks

_PAGE = 500
_OBSERVATIONS = "effect_observations"
_NEWEST = "ORDER BY started_at DESC, id DESC"

# Is given the id and error of each damaged row, which is then left out. Without one, the error is
# raised, because a caller that judges a whole run or tool must not miss an operation.
OnDamage = Callable[[str, UnreadableRecord], None] | None


class Sources(NamedTuple):
    """One operation's row in the ledger and in the processor's table. At least one exists."""

    record: Record | None
    observed: Observed | None

    @property
    def id(self) -> str:
        either = self.record or self.observed
        assert either is not None
        return either.subject.id

    @property
    def in_ledger(self) -> bool:
        """Whether the ledger holds a call of the operation."""
        return any(isinstance(r, Attempt) for r in self.record.evidence) if self.record else False


def as_one(record: Record | None, observed: Observed | None) -> Record:
    if observed is None:
        assert record is not None
        return record
    if record is None:
        return Record(
            subject=observed.subject, evidence=observed.evidence, refusals=observed.refusals
        )
    return replace(
        record,
        # A webhook can be reported to a ledger that does not know the tool.
        subject=record.subject if record.subject.tool else observed.subject,
        evidence=combine(record.evidence, observed),
        refusals=max(record.refusals, observed.refusals),
    )


def by_ids(
    session: Session, operation_ids: list[str], on_damage: OnDamage = None
) -> dict[str, tuple[Record, bool]]:
    """The operations that exist, each with whether its agent keeps its ledger in this store."""
    found = sources_by_ids(session, operation_ids, on_damage)
    return {name: (as_one(*sources), sources.in_ledger) for name, sources in found.items()}


def sources_by_ids(
    session: Session, operation_ids: list[str], on_damage: OnDamage = None
) -> dict[str, Sources]:
    if not operation_ids:
        return {}
    rows = _rows(session, f"id IN ({marks(operation_ids)})", operation_ids)
    return _decode_rows(rows, on_damage)


def starting_with(session: Session, typed: str, limit: int) -> list[Record]:
    rows = _rows(session, *id_condition(typed), f"LIMIT {limit}")
    return [as_one(*_decode_row(row)) for row in rows]


def records(store: Store, on_damage: OnDamage = None) -> Iterator[Record]:
    """Every operation, newest first."""
    for page in pages_of_sources(store, on_damage):
        yield from (as_one(*sources) for sources in page)


def pages_of_sources(store: Store, on_damage: OnDamage = None) -> Iterator[list[Sources]]:
    """Every operation, newest first. Each page is read in a transaction of its own."""
    condition, position = "1 = 1", list[Any]()
    while True:
        with store.read() as session:
            page = _rows(session, condition, position, f"{_NEWEST} LIMIT {_PAGE}")
        yield list(_decode_rows(page, on_damage).values())
        if len(page) < _PAGE:
            return
        condition, position = "(started_at, id) < (?, ?)", list(page[-1][:2])


def _rows(session: Session, condition: str, parameters: list[Any], tail: str = "") -> list[Any]:
    return session.rows(
        "SELECT started_at, id, record, "
        "(SELECT record FROM effect_observations o WHERE o.id = l.id) "
        f"FROM effect_operations l WHERE {condition} UNION ALL "
        f"SELECT started_at, id, NULL, record FROM effect_observations o WHERE {condition} "
        "AND urgency IS NOT NULL AND NOT EXISTS "
        f"(SELECT 1 FROM effect_operations l WHERE l.id = o.id) {tail}",
        *parameters,
        *parameters,
    )


def _decode_rows(rows: list[Any], on_damage: OnDamage) -> dict[str, Sources]:
    found = {}
    for row in rows:
        try:
            found[row[1]] = _decode_row(row)
        except UnreadableRecord as error:
            if on_damage is None:
                raise
            on_damage(row[1], error)
    return found


def _decode_row(row: Any) -> Sources:
    _, operation_id, recorded, seen = row
    record = None if recorded is None else decode(Record, operation_id, recorded)
    observed = None if seen is None else decode(Observed, operation_id, seen, _OBSERVATIONS)
    if observed and not (observed.recorded or observed.from_spans):
        raise damaged(operation_id, _OBSERVATIONS)  # The processor stores no such row.
    return Sources(record, observed)

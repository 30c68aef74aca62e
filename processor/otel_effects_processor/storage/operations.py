"""`effect_observations`: the processor's row for each operation."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from otel_effects.store.sql import PAGE, Session
from otel_effects.telemetry import metrics
from otel_effects_processor.storage import batching
from otel_effects_processor.storage.urgency import LEAST_URGENT_OPEN

TABLE = "effect_observations"

_COLUMNS = (
    "id", "service", "tool", "class", "run_id", "verdict", "state", "urgency", "place",
    "series", "started_at", "changed_at", "due_at", "kind", "record",
)  # fmt: skip


class Row(NamedTuple):
    id: str
    service: str
    tool: str
    tool_class: str
    run_id: str | None
    verdict: str
    state: str
    urgency: int | None  # None keeps the operation out of listings.
    place: float
    series: str | None  # The labels under which `effect_operations` counts the operation.
    started_at: float
    changed_at: float | None  # Set while a new status waits to be announced.
    due_at: float | None  # When the operation must be judged again without new evidence.
    kind: int | None  # The key of its `Kind`. None if it is not listed, or not yet indexed.
    record: str


class Stored(NamedTuple):
    id: str
    series: str | None
    kind: int | None
    started_at: float
    record: str


def lock_and_load(session: Session, operation_ids: Collection[str]) -> list[Stored]:
    session.lock("observed", operation_ids)
    sql = f"SELECT {', '.join(Stored._fields)} FROM {TABLE} WHERE id IN ({{}})"
    return list(map(Stored._make, batching.for_each(session, sql, operation_ids)))


def save(session: Session, rows: Sequence[Row]) -> None:
    batching.upsert(session, TABLE, _COLUMNS, rows)


def delete(session: Session, operation_ids: Collection[str]) -> None:
    batching.for_each(session, f"DELETE FROM {TABLE} WHERE id IN ({{}})", operation_ids)


def overdue(session: Session, column: Literal["due_at", "changed_at"], until: float) -> list[str]:
    """One page of the operations whose `column` is at or before `until`, earliest first."""
    sql = f"SELECT id FROM {TABLE} WHERE {column} <= ? ORDER BY {column} LIMIT {PAGE}"
    return [operation_id for (operation_id,) in session.rows(sql, until)]


def earliest_time(session: Session, column: Literal["due_at", "changed_at"]) -> float | None:
    sql = f"SELECT MIN({column}) FROM {TABLE} WHERE {column} IS NOT NULL"
    found: float | None = session.rows(sql)[0][0]
    return found


def oldest_open(session: Session) -> list[tuple[str, float]]:
    """The start of each series' oldest open operation. Each takes one step into an index."""
    oldest = f"FROM {TABLE} WHERE urgency <= {LEAST_URGENT_OPEN} AND series = labels"
    sql = f"SELECT labels, (SELECT MIN(place) {oldest}) FROM effect_totals WHERE metric = ?"
    return [row for row in session.rows(sql, metrics.OPERATIONS.name) if row[1] is not None]

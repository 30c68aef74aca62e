"""What a store that holds the result of `analyze` needs beyond the processor's usual queries."""

from contextlib import closing

from otel_effects.store.errors import StoreError
from otel_effects.store.sql import PAGE, Session
from otel_effects.store.url import open_store

# The mark is a total with no labels, which `/metrics` leaves out. So it needs no new format.
_MARK = "made by analyze"


def mark(session: Session) -> None:
    session.execute(
        "INSERT INTO effect_totals VALUES (?, '{}', 1) ON CONFLICT DO NOTHING", (_MARK,)
    )


def is_marked(session: Session) -> bool:
    return bool(session.rows("SELECT 1 FROM effect_totals WHERE metric = ?", _MARK))


def holds_analysis(url: str | None) -> bool:
    """Only reading the store leaves it uncreated, or in an older format."""
    try:
        with closing(open_store(url, create=False)) as store, store.read() as session:
            return is_marked(session) and not has_ledger(session)
    except StoreError:  # The store may be new, or an empty file. Any real fault shows when used.
        return False


def has_ledger(session: Session) -> bool:
    """Whether an agent has recorded a call here, or counted one against a limit."""
    tables = "effect_operations", "effect_usage"
    return any(session.rows(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)


def operation_ids(session: Session, after: str) -> list[str]:
    return _page_of_ids(session, "effect_observations", after)


def finding_ids(session: Session, after: str) -> list[str]:
    return _page_of_ids(session, "effect_findings", after)


def delete_findings(session: Session, ids: list[str]) -> None:
    session.executemany("DELETE FROM effect_findings WHERE id = ?", [(name,) for name in ids])


def _page_of_ids(session: Session, table: str, after: str) -> list[str]:
    sql = f"SELECT id FROM {table} WHERE id > ? ORDER BY id LIMIT {PAGE}"
    return [name for (name,) in session.rows(sql, after)]

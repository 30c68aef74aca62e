"""Which operations belong to a run, in the ledger and in the processor's table."""

from otel_effects.store.sql import Session
from otel_effects_processor.storage.operations import TABLE

_IN_LEDGER = (
    "FROM (SELECT id AS member, tenant_id AS tenant FROM effect_operations WHERE run_id = ? "
    "UNION SELECT operation_id, tenant_id FROM effect_runs WHERE run_id = ?) AS members "
    "CROSS JOIN effect_operations WHERE id = member"
)


def in_ledger(session: Session, run_id: str) -> list[tuple[str, str, str, str]]:
    """The service, tenant, class and id of each operation, newest first. The tenant is the run's,
    and is empty if it has none."""
    sql = f"SELECT service, tenant, class, id {_IN_LEDGER} ORDER BY started_at DESC, id DESC"
    return session.rows(sql, run_id, run_id)


def in_spans(session: Session, run_id: str) -> list[tuple[str, str, str]]:
    """The service, class and id of each operation that the processor lists, newest first."""
    return session.rows(
        f"SELECT service, class, id FROM {TABLE} WHERE run_id = ? AND urgency IS NOT NULL "
        "ORDER BY started_at DESC, id DESC",
        run_id,
    )

"""Which operations belong to a run, in the ledger and in the processor's table."""

from contextlib import suppress

from msgspec import Struct

from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.sql import Session, decode
from otel_effects.store.terms import run_term
from otel_effects_processor.storage.operations import TABLE

_IN_LEDGER = (
    "FROM (SELECT id AS member, tenant_id AS tenant FROM effect_operations WHERE run_id = ? "
    "UNION SELECT operation_id, tenant_id FROM effect_runs WHERE run_id = ?) AS members "
    "CROSS JOIN effect_operations WHERE id = member"
)


class _Runs(Struct):
    """The one field of an `Observed` that is needed here."""

    runs: tuple[tuple[str, str], ...] = ()


def in_ledger(session: Session, run_id: str) -> list[tuple[str, str, str, str]]:
    """The service, tenant, class and id of each operation, newest first. The tenant is the run's,
    and is empty if it has none."""
    sql = f"SELECT service, tenant, class, id {_IN_LEDGER} ORDER BY started_at DESC, id DESC"
    return session.rows(sql, run_id, run_id)


def in_spans(session: Session, run_id: str) -> list[tuple[str, str, str, str]]:
    """As `in_ledger`, for the operations that the processor lists. A tenant is a digest."""
    by_spans = "SELECT operation_id AS member FROM effect_terms WHERE term = ?"
    rows = session.rows(
        f"SELECT service, class, id, CASE WHEN id IN ({by_spans}) THEN record END "
        f"FROM ({by_spans} UNION SELECT id FROM {TABLE} WHERE run_id = ?) AS members "
        f"CROSS JOIN {TABLE} WHERE id = member AND urgency IS NOT NULL "
        "ORDER BY started_at DESC, id DESC",
        run_term(run_id), run_term(run_id), run_id,
    )  # fmt: skip
    members = []
    for service, tool_class, operation_id, text in rows:
        tenants = []
        with suppress(UnreadableRecord):  # Whoever loads the operation reports the damage.
            named = decode(_Runs, operation_id, text, TABLE).runs if text else []
            tenants = [tenant for name, tenant in named if name == run_id]
        members += [(service, tenant, tool_class, operation_id) for tenant in tenants or [""]]
    return members

"""Indexes the operations of a format 1 store, a page at a time. There may be millions, so the
migration leaves that undone. No operation is judged again, so nothing is announced or counted."""

from contextlib import suppress

from otel_effects.core.advice import State
from otel_effects.core.history import History
from otel_effects.store import index
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.filters import Kind, last_error
from otel_effects.store.observed import Observed
from otel_effects.store.record import Record
from otel_effects.store.sql import PAGE, decode, encode
from otel_effects_processor.storage import batching
from otel_effects_processor.storage.indexing import IndexEntry
from otel_effects_processor.storage.operations import TABLE
from otel_effects_processor.storage.unit_of_work import UnitOfWork

_LOAD = (
    "SELECT id, urgency, kind, started_at, record, "
    "(SELECT record FROM effect_operations l WHERE l.id = o.id), "
    f"service, tool, class, verdict, state FROM {TABLE} o WHERE id IN ({{}})"
)


def index_next_page(work: UnitOfWork) -> None:
    session = work.session
    session.lock("format 1")
    if (after := index.backfilled_to(session)) is None:
        return
    page = session.rows(f"SELECT id FROM {TABLE} WHERE id > ? ORDER BY id LIMIT {PAGE}", after)
    operation_ids = [operation_id for (operation_id,) in page]
    session.lock("observed", operation_ids)
    runs, updates = index.other_runs(session, operation_ids), []
    for row in batching.for_each(session, _LOAD, operation_ids):
        operation_id, urgency, key, started_at, text, recorded, *names, verdict, state = row
        reason = error = ""
        with suppress(UnreadableRecord):  # A damaged row is still listed, by its columns.
            observed = decode(Observed, operation_id, text, TABLE)
            reason = observed.status.reason.value if observed.status else ""
            error = last_error(History(observed.evidence)) if state == State.NEEDS_HUMAN else ""
            further = runs.get(operation_id, [])
            with suppress(UnreadableRecord):
                further += (
                    decode(Record, operation_id, recorded).search_values() if recorded else []
                )
            work.index.add_terms(observed, further)
            text = encode(observed)
        old = IndexEntry(key, started_at, operation_id)
        if key is None and urgency is not None:
            key = work.index.key_of(Kind._make([*names, verdict, reason, state, error]))
        work.index.record_save(operation_id, old, old._replace(kind=key))
        # A damaged row's text may not be valid Unicode, so it is not written back.
        updates.append((key, text if reason else None, operation_id))
    sql = f"UPDATE {TABLE} SET kind = ?, record = COALESCE(?, record) WHERE id = ?"
    session.executemany(sql, updates)
    work.index.write_operations()
    if len(operation_ids) < PAGE:
        session.execute("DELETE FROM effect_backfill")
    else:
        session.execute("UPDATE effect_backfill SET after_id = ?", operation_ids[-1:])

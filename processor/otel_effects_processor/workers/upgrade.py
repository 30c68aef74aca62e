"""Moves what a format 1 processor remembered of the last hours into the current tables, and
indexes its operations."""

from otel_effects.store import index
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.pipeline import third_party
from otel_effects_processor.storage import backfill, format1


def move_format1_rows(deps: Dependencies) -> bool:
    """Move one page. Returns whether more may be waiting."""
    with deps.store.read() as session:
        call_ids, trace_ids = format1.next_calls(session), format1.next_traces(session)
        has_unindexed = index.backfilled_to(session) is not None
    if has_unindexed:
        with deps.unit_of_work() as work:
            backfill.index_next_page(work)
    if call_ids:
        with deps.store.write() as session:
            format1.move_calls(session, "id", call_ids)
    if trace_ids:
        with deps.unit_of_work() as work:
            third_party.add(deps, work, [], trace_ids)
    return bool(call_ids or trace_ids or has_unindexed)

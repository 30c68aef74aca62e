"""Copies what agents and people write to a ledger in the processor's store.

So the processor sees an attempt even if its process died before it could send a span.
"""

from collections.abc import Mapping

from otel_effects.core.evidence import is_pending
from otel_effects.store import index
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.observed import Observed
from otel_effects.store.record import Record
from otel_effects.store.sql import PAGE, Session, decode
from otel_effects.telemetry.diagnostics import warn
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.pipeline import verdicts
from otel_effects_processor.storage import ledger


def sync(deps: Dependencies) -> bool:
    """Copy one page of changes. Returns whether more may be waiting."""
    with deps.store.read() as session:
        operation_ids = ledger.changed_ids(session)
    if operation_ids:
        copy_changes(deps, operation_ids)
    return len(operation_ids) == PAGE


def copy_changes(deps: Dependencies, operation_ids: list[str]) -> None:
    with deps.unit_of_work() as work, verdicts.updating(deps, work, operation_ids) as update:
        changes = ledger.changes(work.session, operation_ids)
        runs = index.other_runs(work.session, [change.id for change in changes])
        for change in changes:
            try:
                record = decode(Record, change.id, change.record)
            except UnreadableRecord as error:
                warn(str(error))
                continue
            observed = update.operations[change.id]
            if record.subject.tool or not observed.from_spans:
                observed.subject = record.subject
            observed.recorded, observed.updated_at = record.evidence, update.now
            work.index.add_terms(observed, record.search_values() + runs.get(change.id, []))
    # A separate, short transaction locks the ledger's rows, so no tool call waits for judging.
    with deps.store.write() as transaction:
        ledger.mark_copied(transaction, changes)


def forget_withdrawn(session: Session, operations: Mapping[str, Observed]) -> None:
    """Drop the copy of a receipt that the ledger no longer has.

    When an inner layer replaces an attempt, the agent deletes the receipt's row, which leaves
    nothing for `sync` to find. Nothing else removes a pending attempt from the ledger.
    """
    running = {name for name, known in operations.items() if any(map(is_pending, known.recorded))}
    if running:
        for operation_id in running - ledger.existing(session, running):
            operations[operation_id].recorded = []

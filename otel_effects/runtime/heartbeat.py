"""Keeps this process's attempts alive. It touches only the ledger: no probe or exporter can
delay it."""

from contextlib import suppress
from dataclasses import replace

from otel_effects.runtime.ledger import Ledger
from otel_effects.store.errors import UnreadableRecord

BEATS_PER_LEASE = 4


def beat(ledger: Ledger, service: str) -> None:
    lease = ledger.settings.lease
    assert ledger.writer is not None
    with ledger.edit(emit=False) as edit:
        edit.transaction.renew_writer(ledger.writer, service, edit.now, lease)
        running = ledger.running.copy()
        for operation_id in set(running.values()):
            with suppress(UnreadableRecord):
                record = edit.transaction.get(operation_id)
                if record is None:
                    continue
                for attempt in record.pending:
                    if attempt.id in running:
                        alive = replace(attempt, end=max(attempt.end, edit.now))
                        record.add(alive)
                        if alive.end - alive.start >= lease / BEATS_PER_LEASE:
                            edit.spans.append((record.subject, alive, False))
                edit.save(record)

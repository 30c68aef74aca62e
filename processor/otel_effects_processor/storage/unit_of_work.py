"""One synced transaction, with the changes to the metrics, notices and index that it commits."""

from dataclasses import dataclass

from otel_effects.store.sql import Session
from otel_effects_processor.storage.counters import Counters
from otel_effects_processor.storage.indexing import IndexChanges
from otel_effects_processor.storage.notices import Notices


@dataclass(frozen=True, slots=True)
class UnitOfWork:
    session: Session
    counters: Counters
    notices: Notices
    index: IndexChanges
    now: float  # When the transaction began.

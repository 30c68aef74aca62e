"""An operation as the API and the page show it."""

from dataclasses import dataclass

from otel_effects.core.advice import Assessment
from otel_effects.core.decisions import evidence_version
from otel_effects.store.record import Record


@dataclass(frozen=True, slots=True)
class OperationView:
    record: Record
    assessment: Assessment
    in_ledger: bool = False  # The operation's agents use this store, so a resolution reaches them.

    @property
    def version(self) -> str:
        """What a form sends back, so that an act is checked against what the person saw."""
        return evidence_version(self.assessment.history)

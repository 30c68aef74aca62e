"""A ruling from a program or a command, whose caller has no warning to confirm."""

from otel_effects.core.advice import Assessment
from otel_effects.core.decisions import Choice
from otel_effects.core.evidence import ResolutionKind
from otel_effects.ledger.acts import Signature, record_act
from otel_effects.ledger.ledger import Ledger
from otel_effects.store.record import Record


def resolve(
    ledger: Ledger,
    operation_id: str,
    ruling: ResolutionKind,
    *,
    by: str,
    note: str | None = None,
    version: str | None = None,
) -> tuple[Record, Assessment]:
    """Raises `NotResolved`."""
    signature = Signature(by=by, note=note, version=version, confirmed=True)
    return record_act(ledger, operation_id, Choice(ruling), signature)

"""A person's ruling on an operation, from the application's own code."""

from typing import Literal

from otel_effects.core.evidence import ResolutionKind
from otel_effects.ledger import resolution as rulings
from otel_effects.ledger.acts import NotResolved
from otel_effects.runtime.engine import current_engine
from otel_effects.runtime.names import name_text


def resolve(
    operation_id: str,
    resolution: Literal["applied", "not_applied", "closed"],
    *,
    by: str,
    note: str | None = None,
) -> None:
    """Record what a person has found out or decided, as `otel-effects ops resolve` does.

    If the ledger cannot be written, this raises the store's error.

    Args:
        operation_id: As a refusal or `current_operation()` gives it.
        resolution: `applied` if the effect exists; `not_applied` if it does not, which allows a
            retry; `closed` if nothing more is to be done.
        by: Who has decided.
        note: Why.

    Raises:
        ValueError: If there is no such operation, or the ruling cannot be made, as when the last
            request may still land. Nothing is recorded then.
    """
    operation_id = name_text("operation id", operation_id).strip().lower()
    if resolution not in list(ResolutionKind):
        raise ValueError(f"the resolution must be one of {', '.join(ResolutionKind)}")
    if not isinstance(by, str) or not isinstance(note, str | None):
        raise TypeError("`by` and `note` must be text")
    engine = current_engine()
    engine.start()
    try:
        rulings.resolve(engine.ledger, operation_id, ResolutionKind(resolution), by=by, note=note)
    except NotResolved as objection:
        raise ValueError(f"operation {operation_id} was not resolved: {objection}") from None
    finally:
        engine.ledger.release()
    engine.wake()

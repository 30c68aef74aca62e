"""The writes by which a run is judged, the same for `run.health()` and for the operator page."""

from collections.abc import Callable, Iterable

from otel_effects.core.advice import assess
from otel_effects.core.evidence import Relation, ToolClass
from otel_effects.core.health import Write
from otel_effects.store.record import Record


def assessed(records: Iterable[Record | None], service: str, now: float) -> list[Write]:
    """Those of `records` that are the service's declared writes."""
    return [
        Write(record.subject, assess(record.evidence, now))
        for record in filter(None, records)
        if record.subject.service == service and record.subject.tool_class is not ToolClass.UNKNOWN
    ]


def with_successors(
    records: Iterable[Record], look_up: Callable[[str], Record | None], service: str, now: float
) -> list[Write]:
    """The declared writes, with those that supersede them, which another run may have begun."""
    writes = assessed(records, service, now)
    known = {write.subject.id for write in writes}
    for write in writes:  # The list grows, so that a chain is followed to its end.
        link = write.assessment.history.link(Relation.SUPERSEDED_BY)
        if link and link.operation_id not in known:
            known.add(link.operation_id)
            writes += assessed([look_up(link.operation_id)], service, now)
    return writes

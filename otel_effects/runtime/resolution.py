"""A person's ruling on an operation."""

import math

from otel_effects.core.advice import Assessment
from otel_effects.core.evidence import Resolution, Ruling
from otel_effects.runtime.ledger import Edit, Ledger
from otel_effects.runtime.request import random_id
from otel_effects.store.record import Record
from otel_effects.telemetry.clock import TICK

MAX_BY = 256
MAX_NOTE = 4096


class NotResolved(Exception):
    """The ruling was not recorded. The message says why, and what to do."""


def resolve(
    ledger: Ledger, operation_id: str, ruling: Ruling, *, by: str, note: str | None = None
) -> tuple[Record, Assessment]:
    if not by.strip() or len(by) > MAX_BY or not by.isprintable():
        raise NotResolved(f"say who is resolving it, in at most {MAX_BY} printable characters")
    if note and (len(note) > MAX_NOTE or not "".join(note.split()).isprintable()):
        raise NotResolved(f"the note must be printable text of at most {MAX_NOTE} characters")
    # The objection is raised after the commit: a lease found expired here must stay recorded.
    with ledger.edit(durable=True) as edit:
        record = edit.get(operation_id)
        objection = _objection(edit, record, ruling) if record else "there is no such operation"
        if record and not objection:
            at = max(edit.now, round(record.evidence[-1].start + TICK, 6))
            resolution = Resolution(
                id=random_id(), start=at, end=at, ruling=ruling, by=by.strip(), note=note or None
            )
            return record, edit.add(record, resolution)
    raise NotResolved(objection)


def _objection(edit: Edit, record: Record, ruling: Ruling) -> str | None:
    history = edit.assess(record).history
    if ruling is not Ruling.NOT_APPLIED or not history.live:
        return None
    if history.pending:
        return "an attempt is still running, so it may yet apply; wait until it ends"
    if edit.now < history.settled_at:
        wait = math.ceil(history.settled_at - edit.now)
        return f"the last request may still land; look again in {wait} s, when it has settled"
    return None

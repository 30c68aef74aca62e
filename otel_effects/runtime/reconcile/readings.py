"""Turns what a user's probe, outcome check or webhook says into evidence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from otel_effects.contracts.probe import Match, has_failed, ref_text, status_of
from otel_effects.core.evidence import MAX_REFS, Authority, ProbeResult, RefStatus
from otel_effects.core.identity import derived_id
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.ledger.links import add_reading
from otel_effects.store.record import Record

OUTCOME_FAILED = "failed"


class Unreadable(Exception):
    """The function returned the wrong kind of thing. The message is ours, so it can be logged."""


def matches_in(answer: object) -> list[Match] | None:
    """A probe's answer, with each ref as text."""
    if answer is None:
        return None
    # Text and mappings are iterable too, but an empty one is not a list of no effects.
    if not isinstance(answer, Iterable) or isinstance(answer, str | bytes | Mapping):
        raise Unreadable(f"it must return a list of refs, not {type(answer).__name__}")
    entries = [entry if isinstance(entry, Match) else Match(entry) for entry in answer]
    try:
        return [
            Match(ref_text(m.ref), m.request_hash and ref_text(m.request_hash), m.status)
            for m in entries
        ]
    except (TypeError, UnicodeError, ValueError):
        raise Unreadable("each entry must be an id (text, integer or UUID) or a Match") from None


def outcome_in(answer: object) -> object:
    if answer is None or isinstance(answer, bool) or answer == OUTCOME_FAILED:
        return answer
    raise Unreadable(f'it must return True, False or "failed", not {type(answer).__name__}')


def reading_of(found: Sequence[Match] | None, **details: Any) -> ProbeResult:
    """`found` is None if the probe failed."""
    if found is None:
        return ProbeResult(**details)
    said = [(str(match.ref), status_of(match.status)) for match in found]
    done = [ref for ref, status in said if status is RefStatus.DONE]
    # Failed refs go last, so that the limit never drops a ref that blocks a retry.
    unfinished = sorted(
        {entry for entry in said if entry[1] is not RefStatus.DONE},
        key=lambda entry: (entry[1] is RefStatus.FAILED, entry),
    )
    hashes = (m.request_hash for m in found if not has_failed(m))
    return ProbeResult(
        matches=len(done),
        refs=tuple(done[:MAX_REFS]),
        unfinished=tuple(sorted(unfinished[:MAX_REFS])),
        request_hash=next(filter(None, hashes), None),
        **details,
    )


def add_report(transaction: LedgerTransaction, record: Record, match: Match) -> None:
    """Record news of one effect that did not come from the operation's own probe."""
    status = status_of(match.status)
    parts = [] if status is RefStatus.DONE else [status.value]
    _add_once(transaction, record, str(match.ref), parts, [match])


def add_possible_match(transaction: LedgerTransaction, record: Record, match: Match) -> None:
    """Record that a linked operation's probe has found what may be this operation's effect, or
    that such a match has failed."""
    ref = str(match.ref)
    if has_failed(match):
        _add_once(transaction, record, ref, ["accounted_for"], [], accounted_for=(ref,))
    else:
        _add_once(transaction, record, ref, ["unattributed"], [], unattributed=(ref,))


def _add_once(
    transaction: LedgerTransaction,
    record: Record,
    ref: str,
    id_parts: list[str],
    found: list[Match],
    **details: Any,
) -> None:
    history, now = transaction.assess(record).history, transaction.now
    evidence_id = derived_id(record.subject.id, ref, history.ruled_out_at, *id_parts)
    if all(known.id != evidence_id for known in history.readings):
        details |= {"start": now, "end": now, "authority": Authority.PARTIAL, "reported": True}
        add_reading(transaction, record, reading_of(found, id=evidence_id, **details))

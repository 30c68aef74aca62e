"""An operation's evidence in words, one entry for each record."""

from dataclasses import dataclass

from otel_effects.core.evidence import (
    Attempt,
    Authority,
    Evidence,
    Gap,
    Outcome,
    Reading,
    Resolution,
    Transport,
)
from otel_effects.core.history import History

_TRANSPORTS = {
    Transport.OK: "reported success",
    Transport.ERROR: "failed, and may have applied",
    Transport.NO_RESPONSE: "got no response, and may have applied",
    Transport.PENDING: "has not been seen to end",
    Transport.REJECTED: "was rejected, and did not apply",
    Transport.NOT_SENT: "was never sent",
    Transport.BLOCKED: "was refused before dispatch",
    Transport.PAUSED: "was paused",
}


@dataclass(frozen=True, slots=True)
class Entry:
    evidence: Evidence
    title: str
    detail: str


def timeline(history: History) -> list[Entry]:
    cleared: dict[str, list[str]] = {}
    for attempt in history.live:
        if reading := history.cleared_by(attempt):
            cleared.setdefault(reading.id, []).append(_title(attempt))

    entries = []
    for record in history.evidence:
        detail = _detail(record)
        ruled_out = history.ruled_out_at is not None and record.start < history.ruled_out_at
        if ruled_out:
            detail += "; set aside by a later ruling"
        elif record.id in cleared:
            detail += f"; clears {', '.join(cleared[record.id])}"
        elif isinstance(record, Reading) and record.matches == 0 and history.live:
            detail += f"; {_why_absence_is_no_proof(record, history)}"
        entries.append(Entry(record, _title(record), detail))
    return entries


def _title(record: Evidence) -> str:
    if isinstance(record, Attempt):
        return f"attempt {record.number}" if record.number else "call"
    return "webhook" if isinstance(record, Reading) and record.reported else record.kind


def _detail(record: Evidence) -> str:
    facts: list[object]
    match record:
        case Attempt():
            facts = [
                _TRANSPORTS[record.transport]
                + (f" ({record.error_type})" * bool(record.error_type)),
                f"request {record.request_hash[:8]}",
                record.key and f"key {record.key[:8]}",
                record.ref and f"ref {record.ref}",
                record.is_replay and "a replayed receipt",
            ]
        case Reading():
            found = "failed" if record.matches is None else f"found {record.matches}"
            facts = [
                found + (f" ({', '.join(record.refs)})" * bool(record.refs)),
                record.authority,
                record.lag and f"up to {record.lag:g} s stale",
                record.request_hash and f"request {record.request_hash[:8]}",
            ]
        case Resolution():
            facts = [f"{record.ruling} by {record.by or 'someone unnamed'}", record.note]
        case Outcome():
            facts = [{True: "met", False: "not met", None: "the check failed"}[record.met]]
        case Gap():
            facts = [f"a span could not be used: {record.cause}"]
    return "; ".join(str(fact) for fact in facts if fact)


def _why_absence_is_no_proof(reading: Reading, history: History) -> str:
    if reading.authority is not Authority.AUTHORITATIVE:
        return "it cannot prove absence"
    earlier = [attempt for attempt in history.live if attempt.start <= reading.start]
    if earlier and earlier[-1].terms.settle is None:
        return "with no settle declared, that proves nothing"
    clearing = history.cleared_by(earlier[-1]) if earlier else None
    return "still absent" if clearing and clearing.start <= reading.start else "too early to count"

"""Keeps each probe's record, and marks every reading with what that record says of the probe."""

from msgspec.structs import replace

from otel_effects.core.advice import Assessment, assess
from otel_effects.core.evidence import Authority, Doubt, ProbeResult
from otel_effects.core.history import History
from otel_effects.core.probe_record import Conflict, Observation, ProbeRecord, observe
from otel_effects.ledger.ledger import LedgerTransaction
from otel_effects.store.probes import claim_refs, probe_of, save_probe
from otel_effects.store.record import Record
from otel_effects.telemetry.diagnostics import warn

_NO_RETRY = "so its empty answers allow no retry"
_WARNINGS = {
    Doubt.MISSED_WRITES: f"has missed three acknowledged writes in a row, {_NO_RETRY}",
    Doubt.LATE_EFFECT: f"proved absent an effect that showed later, {_NO_RETRY}",
    Doubt.DAMAGED_RECORD: f"has a damaged record, and may have been suspect, {_NO_RETRY}",
    Doubt.SHARED_REF: "gave one ref to two identities, so it may match more than its operation",
}


def with_suspicion(
    transaction: LedgerTransaction, record: Record, reading: ProbeResult
) -> ProbeResult:
    """Enter `reading` in its probe's record, and return it with `suspect` and `doubt` set."""
    before = History(record.evidence)
    seen = observe(before, reading)
    known = {ref for earlier in before.readings if not earlier.reported for ref in earlier.refs}
    claims = record.identity and not reading.reported and reading.authority != Authority.HEURISTIC
    new_refs = set(reading.refs) - known if claims else set()
    changes = bool(new_refs) or seen != Observation()

    probe = probe_of(transaction.sql, record, lock=changes)
    if probe.was_damaged and not changes:  # The replacement is saved, so a person can trust it.
        probe, changes = probe_of(transaction.sql, record, lock=True), True
    earlier_suspicion = probe.suspicion
    if new_refs and (foreign := claim_refs(transaction.sql, probe, record, new_refs | known)):
        seen = observe(before, reading, foreign.keys())
        shared = any(foreign[ref] != record.identity for ref in new_refs & foreign.keys())
        if shared and seen.conflict is None:
            seen = seen._replace(conflict=Conflict.SHARED_REF)
    if changes:
        probe.add(seen, record.subject.id, reading.end)
        save_probe(transaction.sql, probe)

    suspect = earlier_suspicion is not None and not reading.reported
    doubt = _doubt(probe, seen, earlier_suspicion)
    if doubt is None and suspect and reading.shows_absence:
        doubt = probe.suspicion  # This keeps the finding current for as long as it holds calls up.
    if doubt:
        warn(f"the probe of {probe.tool} {_WARNINGS[doubt]}; see `otel-effects probes list`")
    return replace(reading, suspect=suspect, doubt=doubt)


def assess_with_suspicion(record: Record, transaction: LedgerTransaction) -> Assessment | None:
    """The operation as it would stand had its readings been taken now, by a suspect probe.

    None unless a probe has cleared an attempt, and has become suspect since.
    """
    history = History(record.evidence)
    if not any(map(history.cleared_by, history.live)):
        return None
    if (doubt := probe_of(transaction.sql, record).suspicion) is None:
        return None
    # A reading that an attempt has already relied on stays as it is, or that retry would be blind.
    # A later retry that was rejected or not sent had no effect, so it is left out instead.
    # An approved retry stays, or its approval would be open again.
    last_sent = history.live[-1].start
    without_effect = {attempt.id for attempt in history.attempts if attempt.start > last_sent}
    without_effect -= history.approved
    evidence = [
        replace(e, suspect=True, doubt=doubt)
        if isinstance(e, ProbeResult) and e.start > last_sent
        else e
        for e in record.evidence
        if e.id not in without_effect
    ]
    return assess(evidence, transaction.now)


def _doubt(probe: ProbeRecord, seen: Observation, earlier: Doubt | None) -> Doubt | None:
    """The doubt that a reading has newly raised."""
    if seen.conflict is Conflict.SHARED_REF:
        return Doubt.SHARED_REF
    return probe.suspicion if probe.suspicion is not earlier else None

"""Runs the pattern rules over the streams that have new calls, after the grace period.

Every replica does so, and doing it twice changes nothing. The rules first run without a lock, so
that healthy traffic never holds up ingest.
"""

from contextlib import suppress
from dataclasses import dataclass

from otel_effects.core.evidence import Subject
from otel_effects.core.patterns.calls import Call, resolution_times
from otel_effects.core.patterns.findings import Finding
from otel_effects.core.patterns.neighbours import among
from otel_effects.core.patterns.rules import Sensitivity, has_repeats, may_be_unresolved, scan
from otel_effects.store import combined
from otel_effects.store.errors import UnreadableRecord
from otel_effects.store.sql import Session
from otel_effects.telemetry.metrics import FINDINGS
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.storage import calls, findings, format1, unexamined
from otel_effects_processor.storage.findings import StoredFinding
from otel_effects_processor.storage.unexamined import Ranges
from otel_effects_processor.storage.unit_of_work import UnitOfWork

CHUNK = 2000  # How many calls are examined at a time, beside those just before them.
_NEIGHBOURS = 5 * CHUNK  # How many calls of the other tools are read beside a chunk, at most.
_ENTRIES = 50


@dataclass(frozen=True, slots=True)
class _View:
    """An unbroken stretch of one stream's calls."""

    calls: list[Call]
    next_start: float | None  # The start of the calls that did not fit, if there are any.


def examine(deps: Dependencies) -> bool:
    """Returns whether more may be waiting."""
    with deps.store.read() as session:
        if format1.has_calls(session):
            return False  # Until they are moved, a stream may be missing some of its calls.
        entries, ranges = unexamined.oldest(session, deps.clock() - deps.grace, _ENTRIES)
        streams = list(_streams_to_scan(session, ranges, deps.sensitivity))
    for stream in streams:
        since, until = ranges[stream]
        while (next_start := _examine(deps, stream, since)) and since < next_start <= until:
            since = next_start
    if entries:
        with deps.store.write() as session:
            unexamined.remove(session, entries)
    return len(entries) == _ENTRIES


def _streams_to_scan(session: Session, ranges: Ranges, sensitivity: Sensitivity) -> list[str]:
    """Most streams are a few successes, which SQL can tell without a call being decoded.

    One that is long enough for a loop, and for nothing else, has only its latest calls decoded.
    """
    many, equal = sensitivity.fewest_requests, sensitivity.fewest_successes
    possible = calls.remarkable_streams(session, ranges, min(many, equal))
    chosen = {*calls.remarkable_streams(session, possible, many)}
    others = {stream: ranges[stream][0] for stream in possible if stream not in chosen}
    for stream, latest in calls.latest(session, others).items():
        if _may_lengthen_a_loop(latest, equal):
            chosen.add(stream)
    return sorted({*chosen, *findings.streams_with_findings(session, ranges)})


def _may_lengthen_a_loop(latest: list[Call], equal: int) -> bool:
    # Among a principal's calls, those of other tasks may lie between a call and its repeat.
    return latest[0].group[0] == "principal" or has_repeats(latest, min(equal, 2))


def _examine(deps: Dependencies, stream: str, since: float) -> float | None:
    """Scan one chunk of a stream. Returns the start of the next, if there is one."""
    with deps.store.read() as session:
        view = _view(session, deps, stream, since)
        changes = _changes(session, deps, stream, view)
    if changes:
        with deps.unit_of_work() as work:
            findings.lock_run(work.session, changes[0].finding)
            # Scan again under the lock. Otherwise a slow replica could overwrite the findings
            # that another has drawn from later calls.
            view = _view(work.session, deps, stream, since)
            for change in _changes(work.session, deps, stream, view):
                _save(deps, work, change)
    return view.next_start


def _view(session: Session, deps: Dependencies, stream: str, since: float) -> _View:
    before = calls.before(session, stream, since, deps.sensitivity.context)
    after, next_start = calls.since(session, stream, since, CHUNK)
    # The newest calls wait out their own grace period, because a span that explains them may
    # still arrive. A call expires `MEMORY` after it was received.
    past_grace = deps.clock() - deps.grace + calls.MEMORY
    while after and after[-1].expires_at > past_grace and after[-1].call.start > since:
        after.pop()
    return _View(_with_outcomes(session, [stored.call for stored in before + after]), next_start)


def _with_outcomes(session: Session, found: list[Call]) -> list[Call]:
    times = {}
    for operation_id in {call.operation_id for call in found if may_be_unresolved(call)}:
        with suppress(UnreadableRecord):
            for record, _ in combined.by_ids(session, [operation_id]).values():
                for evidence_id, moment in resolution_times(record.evidence).items():
                    times[operation_id, evidence_id] = moment
    return [c._replace(resolved_at=times[c.id]) if c.id in times else c for c in found]


def _changes(session: Session, deps: Dependencies, stream: str, view: _View) -> list[StoredFinding]:
    stored = findings.of_stream(session, stream)
    ordered = sorted(view.calls, key=lambda call: call.position)
    neighbours = among(lambda: calls.of_other_tools(session, ordered[0], ordered[-1], _NEIGHBOURS))
    found = {finding.id: finding for finding in scan(ordered, deps.sensitivity, neighbours)}
    changes = []
    for name in sorted({*stored, *found}):
        old, new = stored.get(name), found.get(name)
        if old is None:
            change = StoredFinding(found[name], uncounted=True)
        elif new is None:
            change = StoredFinding(old.finding, old.withdrawn or _covers(view, old.finding))
        else:
            quiet = new.onset - old.finding.latest.start
            returned = quiet > deps.sensitivity.of(new.latest.tool).gap
            whole = old.withdrawn or _covers(view, old.finding)
            change = StoredFinding(new if whole else old.finding.joined(new), uncounted=returned)
        if change != old:
            changes.append(change)
    return changes


def _covers(view: _View, finding: Finding) -> bool:
    """Whether the view has all the finding's calls. Only then may a scan withdraw the finding."""
    seen = view.calls
    return bool(seen) and seen[0].start <= finding.started <= finding.latest.start <= seen[-1].start


def _save(deps: Dependencies, work: UnitOfWork, change: StoredFinding) -> None:
    saved = findings.save(work.session, change, expires_at=work.now + deps.settings.retention)
    if saved and change.uncounted:
        call = change.finding.latest
        tool = Subject(id="", service=call.service, tool=call.tool, tool_class=call.tool_class)
        own = ("pattern", change.finding.pattern.value), ("declared", str(call.declared).lower())
        work.counters.add(FINDINGS, (*work.counters.labels(tool), *own))

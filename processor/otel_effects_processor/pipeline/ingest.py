"""Writes a batch to the store. Doing it twice, in whole or in part, changes nothing."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from otel_effects.core.aggregate import OVERFLOW, Aggregate
from otel_effects.core.evidence import Attempt, Gap, ToolClass, is_pending, is_refusal
from otel_effects.store.sql import pages
from otel_effects.telemetry import metrics
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.pipeline import third_party, verdicts
from otel_effects_processor.pipeline.batch import Batch, Rejection, SpanEvidence
from otel_effects_processor.storage import calls, findings, format1, keys, traces, unexamined
from otel_effects_processor.storage.unit_of_work import UnitOfWork

MAX_EVIDENCE = 2000
_OPERATIONS_AT_ONCE = 512  # An SDK's whole batch, so that it takes one sync.
_SPANS_AT_ONCE = 5000

_TOO_MUCH = Rejection("overflow", "operation", OVERFLOW.format(MAX_EVIDENCE))


def ingest(deps: Dependencies, batch: Batch) -> None:
    """Commit all that is left of the batch, and count the spans that it rejected."""
    _flush(deps, batch)
    if batch.rejected:
        with deps.unit_of_work() as work:
            for rejection, count in batch.rejected.items():
                labels = ("cause", rejection.cause), ("attribute", rejection.attribute)
                work.counters.add(metrics.DROPPED, labels, count)


def flush_if_full(deps: Dependencies, batch: Batch) -> None:
    """Commit a large request in parts, so that its decoded spans are never all in memory."""
    if len(batch.evidence) + len(batch.calls) >= _SPANS_AT_ONCE:
        _flush(deps, batch)


def _flush(deps: Dependencies, batch: Batch) -> None:
    """Commit the spans that the batch holds, and empty it. Those over a limit are rejected."""
    for page in _pages_of_operations(batch.evidence):
        with deps.unit_of_work() as work:
            if overflow := _add_evidence(deps, work, page, batch.runs, batch.forwarded):
                batch.rejected[_TOO_MUCH] += overflow
    for spans in pages(sorted(batch.calls, key=lambda call: call.span.trace)):
        with deps.unit_of_work() as work:
            if overflow := third_party.add(deps, work, spans, {s.span.trace for s in spans}):
                batch.rejected[third_party.TOO_MANY_CALLS] += overflow
    batch.evidence, batch.calls = [], []
    batch.runs, batch.forwarded = {}, {}


def _pages_of_operations(entries: list[SpanEvidence]) -> Iterator[list[SpanEvidence]]:
    """An operation's spans stay together, so that it is judged once."""
    if 0 < len(entries) <= _OPERATIONS_AT_ONCE:
        yield entries
        return
    groups = defaultdict(list)
    for entry in entries:
        groups[entry[0].id].append(entry)
    for page in pages(list(groups.values()), _OPERATIONS_AT_ONCE):
        yield [entry for group in page for entry in group]


def _add_evidence(
    deps: Dependencies,
    work: UnitOfWork,
    page: Sequence[SpanEvidence],
    runs: Mapping[str, list[tuple[str, str]]],
    forwarded: Mapping[str, str],
) -> int:
    """Returns how many records were over their operation's limit."""
    writes, new_reads = [], []
    are_first = _remember(work, page, forwarded)
    for (subject, evidence, _), first_seen in zip(page, are_first, strict=True):
        if subject.tool_class is not ToolClass.READ:
            writes.append((subject, evidence, first_seen))
        elif first_seen:
            new_reads.append((subject, evidence))

    overflow = 0
    callers = defaultdict[str, list[str | None]](list)  # The runs of an operation that has several.
    with verdicts.updating(deps, work, {subject.id for subject, _, _ in writes}) as update:
        aggregates = {
            name: Aggregate(observed.subject, observed.from_spans, limit=MAX_EVIDENCE)
            for name, observed in update.operations.items()
        }
        for subject, evidence, first_seen in writes:
            aggregate = aggregates[subject.id]
            is_new = aggregate.is_new(evidence)
            if aggregate and subject.run_id != aggregate.subject.run_id:
                callers[subject.id] += subject.run_id, aggregate.subject.run_id
            if not aggregate.add(subject, evidence):
                overflow += 1
                continue
            if isinstance(evidence, Attempt):
                # Trimmed refusals and superseded attempt records are not in the operation's row.
                # Use `effect_calls` to avoid counting them twice.
                refusal = is_refusal(evidence)
                is_new = first_seen and (is_new or refusal)
                if is_new and refusal and not evidence.replayed:
                    update.operations[subject.id].refusals += 1
            if is_new and not isinstance(evidence, Gap):
                work.counters.add_activity(subject, evidence)
        # Counting may lock the labels, which must come after the operations.
        for subject, evidence in new_reads:
            work.counters.add_activity(subject, evidence)
        for name, aggregate in aggregates.items():
            update.set_evidence(update.operations[name], aggregate)
            if name in runs or name in callers:
                work.index.add_runs(update.operations[name], runs.get(name, ()), callers[name])
    return overflow


def _remember(
    work: UnitOfWork, page: Sequence[SpanEvidence], forwarded: Mapping[str, str]
) -> list[bool]:
    """Store the page's attempts in `effect_calls`. Returns, for each span of the page, whether it
    is the first record of an attempt that the last hours have not seen."""
    entries: dict[int, calls.Entry] = {}
    page_keys: list[int | None] = []
    checked = set()
    for subject, evidence, call in page:
        is_attempt, key = isinstance(evidence, Attempt), None
        if not is_attempt:
            checked.add(subject.id)
        if (call or is_attempt) and evidence.span:
            key = keys.of_attempt(subject.id, evidence.id, pending=is_pending(evidence))
            other = entries.get(key)
            if not (other and other.call) or (call and call.weight > other.call.weight):
                trace_tool = keys.of_tool_in_trace(evidence.span.trace, subject.tool)
                entries[key] = calls.Entry(trace_tool, call)
            if other:
                key = None
            if inner_name := forwarded.get(subject.id):
                # An entry with no call only says that the trace has our own span of this tool.
                trace_tool = keys.of_tool_in_trace(evidence.span.trace, inner_name)
                entries[trace_tool] = calls.Entry(trace_tool, None)
        page_keys.append(key)

    session = work.session
    format1.move_attempts(session, entries)
    # A late probe or resolution may show that a write was resolved in time after all.
    unexamined.add_starts(session, findings.about_operations(session, checked), work.now)
    new = calls.remember(session, entries, work.now)
    trace_tools = {found for key in new if (found := entries[key].trace_tool) is not None}
    traces.mark_shadowed(session, trace_tools, work.now)
    return [key in new for key in page_keys]

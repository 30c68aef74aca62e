"""Turns third-party tool spans into operations.

The layers of a call arrive in any order and at any replica. So each span is stored, and whenever
one is added, the spans that may be layers of the same call are grouped again. The rest of the trace
is not read, which keeps a span's cost from growing with it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from otel_effects.core.aggregate import Aggregate
from otel_effects.core.evidence import Attempt, Subject, ToolClass
from otel_effects.store.sql import PAGE
from otel_effects.telemetry.third_party.grouping import in_order, join, layered_calls
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects.telemetry.third_party.spans import SeenCall
from otel_effects_processor.dependencies import Dependencies
from otel_effects_processor.pipeline import nesting, verdicts
from otel_effects_processor.pipeline.batch import Rejection
from otel_effects_processor.storage import calls, format1, traces
from otel_effects_processor.storage.traces import StoredSpan
from otel_effects_processor.storage.unit_of_work import UnitOfWork

MAX_CALLS = 5000
TOO_MANY_CALLS = Rejection(
    "overflow", "trace", f"a trace has more than the limit of {MAX_CALLS} other tool spans"
)

# Both are keyed by `StoredSpan.id`, which is also the id of the attempt that a span becomes.
_Spans = dict[str, StoredSpan]
_Attempts = dict[str, tuple[Subject, Attempt]]


def add(
    deps: Dependencies, work: UnitOfWork, received: Sequence[SeenCall], trace_ids: Collection[str]
) -> int:
    """Store and group spans of `trace_ids`. Returns how many were over their trace's limit."""
    format1.move_calls(work.session, "trace", trace_ids)
    traces.lock(work.session, trace_ids)
    sizes = traces.renew(work.session, trace_ids, work.now + calls.MEMORY)
    candidates = [*format1.take_spans(work.session, trace_ids), *map(StoredSpan, received)]
    stored = traces.existing(work.session, [span.id for span in candidates])
    new: _Spans = {}
    overflow = 0
    for span in candidates:
        if span.id in stored or span.id in new:
            continue
        if sizes[span.call.span.trace] >= MAX_CALLS:
            overflow += 1
            continue
        sizes[span.call.span.trace] += 1
        span.changed_at, new[span.id] = work.now, span
    traces.set_sizes(work.session, sizes)
    traces.save(work.session, new.values())
    _regroup(deps, work, new, settle=False)
    return overflow


def settle_due(deps: Dependencies) -> bool:
    """Count the calls whose grace period is over, and pass them to the pattern rules. By then
    their layers should all have arrived. Returns whether more may be waiting."""
    with deps.store.read() as session:
        due = traces.changed(session, deps.clock() - deps.grace, PAGE)
    if due:
        with deps.unit_of_work() as work:
            traces.lock(work.session, {trace_id for trace_id, _ in due})
            spans = traces.by_ids(work.session, [span_id for _, span_id in due])
            # Another replica may have settled some while this one waited for the locks.
            waiting = {span.id: span for span in spans if span.changed_at is not None}
            _regroup(deps, work, waiting, settle=True)
    return len(due) == PAGE


def _regroup(deps: Dependencies, work: UnitOfWork, changed: _Spans, *, settle: bool) -> None:
    related, other_parents = nesting.related_spans(work.session, changed, are_new=not settle)
    former_writes, former_reads = _intents(deps.contracts, related.values())
    _join_layers(deps.contracts, work, related, other_parents)
    writes, reads = _intents(deps.contracts, related.values())

    # A retry is recognised by the other calls of its intent. A read has no operation, and needs
    # only the calls that overlap it, which may be a second instrumentation's copies.
    earliest = min((span.call.start for span in related.values()), default=0.0)
    retries = traces.of_intents(work.session, former_writes | writes, 0.0)
    overlapping = traces.of_intents(work.session, former_reads | reads, earliest)
    spans = {span.id: span for span in (*retries, *overlapping)} | related
    attempts = {pair[1].id: pair for pair in _attempts(deps.contracts, spans.values())}

    touched = {*related, *_place(deps, work, spans, attempts)}
    if settle:
        touched.update(_count(work, related, spans, attempts))
        dispatches = (span.joined or span.call for span in related.values() if span.intent)
        activity = map(deps.contracts.activity, dispatches)
        calls.replace_third_party(work.session, related, activity, work.now - deps.grace)
        for span in related.values():
            span.changed_at = None
    traces.save(work.session, (spans[span_id] for span_id in touched))


def _intents(contracts: Contracts, spans: Iterable[StoredSpan]) -> tuple[set[int], set[int]]:
    """The keys of the spans' intents: those of writes, and those of reads."""
    writes, reads = set[int](), set[int]()
    for span in spans:
        if (key := span.trace_intent) is not None:
            contract = contracts.of((span.joined or span.call).tool)
            (reads if contract.tool_class is ToolClass.READ else writes).add(key)
    return writes, reads


def _join_layers(
    contracts: Contracts, work: UnitOfWork, spans: _Spans, other_parents: set[str]
) -> None:
    """Give an intent to each call's innermost span, unless our own span describes the call."""
    own = calls.with_own_spans(work.session, {span.trace_tool for span in spans.values()})
    by_trace = defaultdict(list)
    for span in spans.values():
        span.intent, span.joined, span.shadowed = None, None, span.trace_tool in own
        by_trace[span.call.span.trace].append(span.call)
    for trace_id, trace_calls in by_trace.items():
        for layers in layered_calls(trace_calls, other_parents):
            layer_spans = [spans[trace_id + layer.span.span] for layer in layers]
            if not any(span.shadowed for span in layer_spans):
                dispatch = join(layers)
                layer_spans[0].intent = contracts.intent(dispatch)
                layer_spans[0].joined = dispatch if layers[1:] else None


def _attempts(
    contracts: Contracts, spans: Iterable[StoredSpan]
) -> Iterator[tuple[Subject, Attempt]]:
    by_intent = defaultdict(list)
    for span in spans:
        if span.intent:
            by_intent[span.call.span.trace, span.intent].append(span.joined or span.call)
    for (_, intent), dispatches in by_intent.items():
        for subject, attempts in contracts.operations(intent, in_order(dispatches)):
            yield from ((subject, attempt) for attempt in attempts)


def _place(deps: Dependencies, work: UnitOfWork, spans: _Spans, attempts: _Attempts) -> list[str]:
    """Add each attempt to its operation, and remove it from one that it was wrongly added to.
    Returns the ids of the spans that moved."""
    removed: defaultdict[str, set[str]] = defaultdict(set)
    added: defaultdict[str, list[tuple[Subject, Attempt]]] = defaultdict(list)
    moved = []
    for span_id, span in spans.items():
        pair, place = attempts.get(span_id), None
        if pair and pair[0].tool_class is not ToolClass.READ:
            place = pair[0].id, pair[1].transport
        if place == span.placed:
            continue
        if span.placed:
            removed[span.placed[0]].add(span_id)
        if pair and place:
            added[place[0]].append(pair)
        span.placed = place
        moved.append(span_id)

    with verdicts.updating(deps, work, {*removed, *added}) as update:
        for operation_id, observed in update.operations.items():
            kept = [r for r in observed.from_spans if r.id not in removed[operation_id]]
            # An operation of `service` scope spans traces, so a trace's limit does not bound it.
            aggregate = Aggregate(observed.subject, kept, limit=MAX_CALLS)
            for subject, attempt in added[operation_id]:
                aggregate.add(subject, attempt)
            update.set_evidence(observed, aggregate)
    return moved


def _count(work: UnitOfWork, settled: _Spans, spans: _Spans, attempts: _Attempts) -> Iterator[str]:
    """Add the settled calls to the metrics. Yields the ids of the spans that gave up their count.

    A late layer takes the place of the span that was counted for its call, and inherits the count.
    """
    displaced = defaultdict(list)
    for span_id, span in spans.items():
        if span.counted and span_id not in attempts:
            displaced[span.call.span.trace].append(span)
    for span_id, span in settled.items():
        if span_id in attempts and not span.counted:
            span.counted = True
            if earlier := displaced[span.call.span.trace]:
                earlier[-1].counted = False
                yield earlier.pop().id
            else:
                work.counters.add_activity(*attempts[span_id])

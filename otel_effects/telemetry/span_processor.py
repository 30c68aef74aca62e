"""Verdict spans and metrics from inside the SDK, for those who run no processor service."""

import atexit
import math
import os
import threading
import weakref
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from opentelemetry import metrics as otel_metrics
from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import StatusCode, TracerProvider

from otel_effects.core.advice import State, assess
from otel_effects.core.aggregate import Aggregate, Status, change_since, status_of
from otel_effects.core.evidence import Attempt, Evidence, SpanId, Subject, ToolClass
from otel_effects.core.patterns.calls import Call, resolution_times
from otel_effects.core.patterns.rules import Sensitivity
from otel_effects.core.verdict import time_to_verdict
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry import metrics
from otel_effects.telemetry.activity import forwarded_name, read_call
from otel_effects.telemetry.clock import Clock, system_clock
from otel_effects.telemetry.decode import decode, gap_left_by
from otel_effects.telemetry.diagnostics import contained, warn
from otel_effects.telemetry.emitter import SCOPE, Emitter
from otel_effects.telemetry.recent_calls import RecentCalls, Scan
from otel_effects.telemetry.span_data import NANOSECONDS, SpanData, SpanEvent
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects.telemetry.third_party.producers import MARKERS
from otel_effects.telemetry.third_party.recent import RecentTraces
from otel_effects.telemetry.third_party.spans import read_tool_span
from otel_effects.telemetry.validation import Malformed

MAX_EVIDENCE_PER_OPERATION = 1000
# Spans of one operation end close together, in any order. Judging the first at once would
# announce a verdict that the next one overturns.
_GRACE = 1.0
_POLL = 0.5
_OPEN = State.WAITING, State.NEEDS_HUMAN
# Labels these series apart from a processor service's, so that a dashboard counts only one set.
_SOURCE = {"source": "sdk"}


@dataclass(slots=True)
class _Tracked:
    aggregate: Aggregate
    changed: bool = False  # Evidence was added since the last judgement.
    due_at: float = math.inf
    started_at: float = 0.0
    announced: Status | None = None
    concluded: bool = False


class VerdictSpanProcessor(SpanProcessor):
    """Reads evidence from finished spans, and emits a verdict span whenever the advice changes.

    It also reads other producers' tool spans, and counts the findings in all the calls.
    Add it before the processor that exports: they are flushed and shut down in that order.

    Args:
        tracer_provider: Where verdict spans go. By default, the global provider.
        meter_provider: Where metrics go. By default, the global provider.
        max_evidence: How many records to hold. Past that, the least recently active operations
            are dropped.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        *,
        max_evidence: int = 50_000,
        _clock: Clock = system_clock,
        _contracts: Contracts | None = None,
        _sensitivity: Sensitivity | None = None,
    ) -> None:
        if max_evidence < 1:
            raise ValueError("max_evidence must be at least 1")
        self._emitter = Emitter(tracer_provider)
        self._max_evidence = max_evidence
        self._clock = _clock
        self._contracts = _contracts or Contracts({}, None)
        self._sensitivity = _sensitivity or Sensitivity()
        self._labels = metrics.ToolLabels()
        self._reset()
        self._create_instruments(otel_metrics.get_meter(SCOPE, meter_provider=meter_provider))
        _processors.add(self)
        # Runs before the provider's own exit hook, while the exporter still takes spans.
        atexit.register(self.shutdown)

    def _reset(self) -> None:
        self._operations: OrderedDict[str, _Tracked] = OrderedDict()  # Least recently active first.
        self._size = 0  # Records, over all operations.
        self._traces = RecentTraces(self._contracts, self._max_evidence)
        self._calls = RecentCalls(self._sensitivity, self._max_evidence)
        self._lock = threading.Lock()
        self._judging = threading.Lock()
        self._stopped = threading.Event()
        self._worker: threading.Thread | None = None

    def _create_instruments(self, meter: otel_metrics.Meter) -> None:
        self._counters = {
            counter: meter.create_counter(*counter) for counter in metrics.SPAN_COUNTERS
        }
        self._time_to_verdict = meter.create_histogram(
            *metrics.TIME_TO_VERDICT,
            explicit_bucket_boundaries_advisory=metrics.TIME_TO_VERDICT_BUCKETS,
        )
        for gauge, callback in (
            (metrics.OPERATIONS, self._observe_operations),
            (metrics.OLDEST_OPEN, self._observe_oldest_open),
        ):
            meter.create_observable_gauge(gauge.name, [callback], gauge.unit, gauge.description)

    def on_end(self, span: ReadableSpan) -> None:
        attributes = span.attributes
        if not attributes or self._stopped.is_set():
            return
        with contained("reading a span"):
            if names.KIND in attributes:
                self._read_evidence(_span_data(span))
            elif not MARKERS.isdisjoint(attributes):
                self._read_tool_span(_whole_span_data(span))

    def _read_evidence(self, span: SpanData) -> None:
        decoded: tuple[Subject, Evidence] | None
        try:
            decoded = decode(span)
        except Malformed as error:
            warn(f"ignored a malformed span: {error}")
            self._count(metrics.DROPPED, (("cause", "malformed"),))
            decoded = gap_left_by(span.attributes, str(error), span.end, span.id)
        if decoded:
            subject, evidence = decoded
            if isinstance(evidence, Attempt):
                with self._lock:
                    self._traces.add_own(span.id.trace, subject.tool)
                    if inner_name := forwarded_name(span):
                        self._traces.add_own(span.id.trace, inner_name)
            call = read_call(span, subject, evidence)
            self._take(subject, evidence, call, copy=span.attributes.get(names.COPY) is True)

    def _read_tool_span(self, span: SpanData) -> None:
        if tool_span := read_tool_span(span):
            call = self._contracts.reduce(tool_span)
            with self._lock:
                self._traces.add(call, self._clock())
                self._start_worker()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        self._judge(flush=True)
        return True

    def shutdown(self) -> None:
        atexit.unregister(self.shutdown)
        self._stopped.set()
        self._judge(flush=True)

    def _take(self, subject: Subject, evidence: Evidence, call: Call | None, *, copy: bool) -> None:
        is_new, dropped = True, 0
        with self._lock:
            labels = self._labels.of(subject)
            if subject.tool_class is not ToolClass.READ:  # A read counts as activity only.
                aggregate = self._touch(subject).aggregate
                is_new, size = aggregate.is_new(evidence), len(aggregate)
                dropped = int(not aggregate.add(subject, evidence))
                self._size += len(aggregate) - size
                dropped += self._evict()
            if call:
                self._calls.add(call, self._clock())
            self._start_worker()
        if dropped:
            self._count(metrics.DROPPED, (("cause", "overflow"),), dropped)
        if is_new and not copy:
            for instrument, counted in metrics.counts_for(evidence, labels):
                self._count(instrument, counted)

    def _start_worker(self) -> None:
        if self._worker is None and not self._stopped.is_set():
            name = "otel-effects-verdicts"
            self._worker = threading.Thread(target=self._work, name=name, daemon=True)
            self._worker.start()

    def _touch(self, subject: Subject) -> _Tracked:
        """Mark the operation as the most recently active, and as due after the grace period."""
        if (tracked := self._operations.get(subject.id)) is None:
            aggregate = Aggregate(subject, limit=MAX_EVIDENCE_PER_OPERATION)
            tracked = self._operations[subject.id] = _Tracked(aggregate)
        self._operations.move_to_end(subject.id)
        tracked.changed, tracked.due_at = True, min(tracked.due_at, self._clock() + _GRACE)
        return tracked

    def _evict(self) -> int:
        """Get back under `max_evidence`. Returns how many records were dropped unjudged."""
        unjudged = 0
        while self._size > self._max_evidence:
            _, tracked = self._operations.popitem(last=False)
            self._size -= len(tracked.aggregate)
            unjudged += len(tracked.aggregate) if tracked.changed else 0
        return unjudged

    def _work(self) -> None:
        while not self._stopped.wait(_POLL):
            self._judge(flush=False)

    def _judge(self, *, flush: bool) -> None:
        with self._judging:
            now = self._clock()
            settled_by = math.inf if flush else now - _GRACE
            with contained("joining other producers' spans"):
                with self._lock:
                    settled = list(self._traces.settle(settled_by))
                for subject, attempt, call in settled:
                    self._take(subject, attempt, call, copy=False)
            for tracked in self._snapshot():
                if tracked.due_at <= now or (flush and tracked.changed):
                    with contained("judging an operation"):
                        self._judge_one(tracked, now)
            with contained("looking for patterns"):
                with self._lock:
                    scans = self._calls.due(settled_by)
                for scan in scans:
                    self._count_findings(scan)

    def _count_findings(self, scan: Scan) -> None:
        for finding in scan.new_findings(self._resolution_times):
            call = finding.latest
            tool = Subject(id="", service=call.service, tool=call.tool, tool_class=call.tool_class)
            own = ("pattern", finding.pattern.value), ("declared", str(call.declared).lower())
            self._count(metrics.FINDINGS, (*self._labels.of(tool), *own))

    def _resolution_times(self, operation_id: str) -> dict[str, float]:
        with self._lock:
            tracked = self._operations.get(operation_id)
            evidence = tracked.aggregate.evidence() if tracked else []
        return resolution_times(evidence)

    def _judge_one(self, tracked: _Tracked, now: float) -> None:
        with self._lock:
            subject, evidence = tracked.aggregate.subject, tracked.aggregate.evidence()
            tracked.changed, tracked.due_at = False, math.inf
        assessment = assess(evidence, now)
        with self._lock:
            tracked.due_at = min(tracked.due_at, assessment.changes_at or math.inf)
        tracked.started_at = evidence[0].start
        if change := change_since(tracked.announced, assessment, concluded=tracked.concluded):
            tracked.announced = status_of(assessment)
            self._emitter.verdict(subject, assessment)
            labels = (*self._labels.of(subject), ("verdict", assessment.verdict.value))
            if change.new_verdict:
                self._count(metrics.VERDICTS, labels)
            if change.concludes:
                tracked.concluded, seconds = True, time_to_verdict(assessment.history)
                self._time_to_verdict.record(seconds, dict(labels) | _SOURCE)

    def _count(self, instrument: metrics.Instrument, labels: metrics.Labels, n: int = 1) -> None:
        self._counters[instrument].add(n, dict(labels) | _SOURCE)

    def _snapshot(self) -> list[_Tracked]:
        with self._lock:
            return list(self._operations.values())

    def _observe_operations(self, _: CallbackOptions) -> Iterable[Observation]:
        counts: Counter[metrics.Labels] = Counter()
        for tracked in self._snapshot():
            if announced := tracked.announced:
                status = ("verdict", str(announced.verdict)), ("state", str(announced.state))
                counts[self._labels.of(tracked.aggregate.subject) + status] += 1
        return [Observation(count, dict(labels) | _SOURCE) for labels, count in counts.items()]

    def _observe_oldest_open(self, _: CallbackOptions) -> Iterable[Observation]:
        now = self._clock()
        ages: dict[metrics.Labels, float] = {}
        for tracked in self._snapshot():
            if (state := tracked.announced and tracked.announced.state) in _OPEN:
                labels = (*self._labels.of(tracked.aggregate.subject), ("state", str(state)))
                ages[labels] = max(ages.get(labels, 0.0), now - tracked.started_at)
        return [Observation(age, dict(labels) | _SOURCE) for labels, age in ages.items()]


def _span_data(span: ReadableSpan) -> SpanData:
    ids = span.get_span_context()
    assert ids is not None
    return SpanData(
        service=str(span.resource.attributes.get(names.SERVICE_NAME, names.UNKNOWN_SERVICE)),
        name=span.name,
        id=SpanId(f"{ids.trace_id:032x}", f"{ids.span_id:016x}"),
        start=(span.start_time or 0) / NANOSECONDS,
        end=(span.end_time or 0) / NANOSECONDS,
        attributes=span.attributes or {},
    )


def _whole_span_data(span: ReadableSpan) -> SpanData:
    """Also what only another producer's span needs. Ours say it all in their attributes."""
    data = _span_data(span)
    data.parent = f"{span.parent.span_id:016x}" if span.parent else None
    data.scope = span.instrumentation_scope.name if span.instrumentation_scope else ""
    data.failed = span.status.status_code is StatusCode.ERROR
    data.events = tuple(SpanEvent(event.name, event.attributes or {}) for event in span.events)
    for event in data.events:
        if event.name == "exception":
            data.exception_type = str(event.attributes.get("exception.type") or "") or None
    return data


_processors: weakref.WeakSet[VerdictSpanProcessor] = weakref.WeakSet()


def _reset_after_fork() -> None:
    for processor in _processors:
        processor._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)

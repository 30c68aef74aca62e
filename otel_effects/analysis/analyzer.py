"""Takes spans in any order, and gives each operation's verdict and each run's findings."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from otel_effects.analysis.spool import Runs, Spool
from otel_effects.analysis.writers import Writers
from otel_effects.contracts.contract import Contract
from otel_effects.core.advice import Assessment, assess
from otel_effects.core.aggregate import Aggregate
from otel_effects.core.evidence import Attempt, Gap, SpanId, Subject, ToolClass
from otel_effects.core.patterns.calls import resolution_times
from otel_effects.core.patterns.findings import Finding
from otel_effects.core.patterns.rules import Sensitivity, scan
from otel_effects.telemetry.activity import read_call
from otel_effects.telemetry.attributes import OPERATION_ID
from otel_effects.telemetry.decode import decode, gap_left_by
from otel_effects.telemetry.run_keys import read_runs
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.third_party.grouping import (
    drops_prefix,
    is_same_call,
    join,
    layers_of,
    outer_layers,
)
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects.telemetry.third_party.spans import Producer, SeenCall, read_tool_span
from otel_effects.telemetry.validation import Malformed

MAX_SPANS = 100_000  # Of one operation.
_TOO_LARGE = f"operation {{}} is left out: it has more than the limit of {MAX_SPANS} spans"


@dataclass(frozen=True, slots=True)
class Analysed:
    """A read has no verdict: its assessment serves only to count its attempts."""

    subject: Subject
    assessment: Assessment
    arguments_captured: bool = True
    runs: Runs = ()  # Those that its spans name in `effect.run.ids`.
    callers: Sequence[str | None] = ()  # The `effect.run.id` of its spans.


class Analyzer:
    def __init__(
        self,
        contracts: Mapping[str, Contract],
        secret: bytes | None,
        warn: Callable[[str], None],
        sensitivity: Sensitivity,
    ) -> None:
        self.spans = 0
        self.uncaptured: Counter[Producer] = Counter()
        # For each cause, how many spans and where the first is.
        self.malformed: dict[str, tuple[int, str]] = {}
        self._contracts = Contracts(contracts, secret)
        self._warn = warn
        self._spool = Spool()
        self._writers = Writers()
        self._sensitivity = sensitivity

    def close(self) -> None:
        self._spool.close()
        self._writers.close()

    def add(self, span: SpanData, file: str, place: str) -> bool:
        """Returns whether the span is about a tool call."""
        self.spans += 1
        self._writers.add(span)
        try:
            decoded = decode(span)
        except Malformed as error:
            count, first = self.malformed.get(str(error), (0, file + place))
            self.malformed[str(error)] = count + 1, first
            if gap := gap_left_by(span.attributes, str(error), span.end, span.id):
                self._spool.add_evidence(*gap)
            return True
        if decoded:
            subject, evidence = decoded
            self._spool.add_evidence(subject, evidence, read_runs(span.attributes))
            if activity := read_call(span, subject, evidence):
                self._spool.add_activity(activity)
            own_tool = subject.tool if isinstance(evidence, Attempt) else None
            self._spool.add_span(span, own_tool=own_tool or None)
            return True
        tool_span = read_tool_span(span)
        call = self._contracts.reduce(tool_span) if tool_span else None
        self._spool.add_span(span, call=call)
        return call is not None

    def add_gap(self, operation_id: str, now: float) -> None:
        """A span of the operation was damaged, so no verdict may rest on what is absent."""
        if gap := gap_left_by({OPERATION_ID: operation_id}, "a record was damaged", now):
            self._spool.add_evidence(*gap)

    def operations(self, now: float) -> Iterator[Analysed]:
        """Call this once, after the last span."""
        for mismatch in self._contracts.mismatches():
            self._warn(mismatch)
        yield from self._own_operations(now)
        self._join_by_time()
        self._part_steps()
        for call in self._spool.calls():
            layers = layers_of(call, self._spool.enclosing)
            if layers[1:]:
                self._spool.add_wrapper(layers[1])
            if not self._spool.has_own_span(layers):  # Our span also shows a refusal, so it wins.
                call = join(layers)
                self._spool.add_dispatch(self._contracts.operation_id(call), call)
        yield from self._third_party_operations(now)

    def findings(self) -> Iterator[Finding]:
        """Call this after `operations`, which joins the layers of each call."""
        for stream in self._spool.streams():
            yield from scan(stream, self._sensitivity, self._spool.neighbours)

    def undeclared_writers(self) -> dict[str, str]:
        """The undeclared tools that seem to write, each with the HTTP method that suggests it."""
        return {
            tool: method
            for tool, method in self._writers.methods().items()
            if self._contracts.of(tool).tool_class is ToolClass.UNKNOWN
        }

    def _join_by_time(self) -> None:
        """Find the layers that the spans' parents do not lead to."""
        for calls in self._spool.recorded_by_several(MAX_SPANS):
            parents: dict[SpanId, SeenCall | None] = {}
            for call in calls:
                if (outer := self._spool.enclosing(call)) and is_same_call(call, outer):
                    parents[call.span] = outer
                elif outer and outer.span.span == call.parent:
                    parents[call.span] = None
            for span, outer in outer_layers(calls, parents).items():
                if span not in parents:
                    self._spool.add_outer_layer(span, outer)

    def _part_steps(self) -> None:
        """Several MCP calls that drop one span's prefix are its steps, and not its layers."""
        for siblings in self._spool.mcp_siblings(MAX_SPANS):
            pairs = ((call, self._spool.enclosing(call)) for call in siblings)
            steps = [call for call, outer in pairs if outer and drops_prefix(call, outer)]
            if steps[1:]:
                for call in steps:
                    self._spool.add_outer_layer(call.span, None)

    def _own_operations(self, now: float) -> Iterator[Analysed]:
        for operation_id, entries in self._spool.evidence():
            unnamed = Subject(id=operation_id, service="", tool="")
            aggregate = Aggregate(unnamed, limit=MAX_SPANS, kept_refusals=MAX_SPANS)
            runs, callers, fits = dict[tuple[str, str], None](), dict[str | None, None](), True
            for subject, record, named in entries:
                if not (fits := aggregate.add(subject, record)):
                    break
                runs.update(dict.fromkeys(named))
                callers[subject.run_id] = None
            evidence = aggregate.evidence()
            self._spool.mark_resolved(operation_id, resolution_times(evidence))
            if not fits:
                self._warn(_TOO_LARGE.format(operation_id))
            elif not all(isinstance(record, Gap) for record in evidence):
                assessment = assess(evidence, now)
                yield Analysed(aggregate.subject, assessment, runs=[*runs], callers=[*callers])

    def _third_party_operations(self, now: float) -> Iterator[Analysed]:
        for operation_id, dispatches in self._spool.dispatches():
            calls = list(islice(dispatches, MAX_SPANS + 1))
            for call in calls:
                self._spool.add_activity(self._contracts.activity(call))
            if len(calls) > MAX_SPANS:
                self._warn(_TOO_LARGE.format(operation_id))
                continue
            captured = calls[0].request_hash is not None
            for subject, attempts in self._contracts.operations(operation_id, calls):
                if not captured and subject.tool_class is not ToolClass.READ:
                    self.uncaptured[calls[0].producer] += 1
                yield Analysed(subject, assess(attempts, now), captured)

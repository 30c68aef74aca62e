"""One request's spans, sorted into evidence, other producers' calls, and what must be rejected."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from otel_effects.core.evidence import Evidence, Subject
from otel_effects.core.identity import derived_id
from otel_effects.core.patterns.calls import Call
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.activity import forwarded_name, read_call
from otel_effects.telemetry.decode import TIMESTAMP, decode, gap_left_by
from otel_effects.telemetry.otlp_json import NotOtlp
from otel_effects.telemetry.run_keys import read_runs
from otel_effects.telemetry.span_data import SpanData
from otel_effects.telemetry.third_party.operations import Contracts
from otel_effects.telemetry.third_party.spans import Producer, SeenCall, read_tool_span
from otel_effects.telemetry.validation import Malformed, checked_text

# A probe stamped late, or an attempt stamped early, would pass for proof of absence.
MAX_AHEAD = 10 * 60.0
MAX_AGE = 5 * 365 * 86400.0


class Rejection(NamedTuple):
    """No field quotes a span, so each is safe as a metric label or in a log."""

    cause: str
    attribute: str
    message: str


# The call is for the pattern rules, and is None if they have no use for the span.
SpanEvidence = tuple[Subject, Evidence, Call | None]


class Batch:
    def __init__(self, contracts: Contracts, now: float) -> None:
        self.evidence: list[SpanEvidence] = []
        self.calls: list[SeenCall] = []
        self.runs: dict[str, list[tuple[str, str]]] = {}  # By operation id. See `read_runs`.
        self.forwarded: dict[str, str] = {}  # By operation id. See `forwarded_name`.
        self.rejected: Counter[Rejection] = Counter()
        self.spans = 0
        self.ignored = 0
        self._contracts = contracts
        self._now = now
        self._oldest, self._latest = now - MAX_AGE, now + MAX_AHEAD
        self._valid_service = ""

    def add(self, span: SpanData | None) -> None:
        self.spans += 1
        try:
            self.ignored += span is None or not self._take(span)
        except Exception as fault:  # noqa: BLE001  No I/O is done, so a retry would fail alike.
            assert span is not None
            unexpected = Malformed("span", f"could not be read ({type(fault).__name__})")
            error = fault if isinstance(fault, Malformed) else unexpected
            self.rejected[Rejection("malformed", error.attribute, str(error))] += 1
            at = self._now if self._is_far_off(span.end, span.end) else span.end
            if gap := gap_left_by(span.attributes, str(error), at, span.id):
                self.evidence.append((*gap, None))

    def add_unreadable(self, error: NotOtlp) -> None:
        self.spans += 1
        self.rejected[Rejection("malformed", "span", str(error))] += 1
        if gap := gap_left_by(error.attributes, str(error), self._now):
            self.evidence.append((*gap, None))

    def _take(self, span: SpanData) -> bool:
        """Returns False if the span is not about a tool."""
        if decoded := decode(span):
            subject, evidence = decoded
            self._check(span, evidence.start, evidence.end)
            self.evidence.append((subject, evidence, read_call(span, subject, evidence)))
            if names.RUN_IDS in span.attributes:
                self.runs.setdefault(subject.id, []).extend(read_runs(span.attributes))
            if inner_name := forwarded_name(span):
                self.forwarded[subject.id] = inner_name
        elif tool_span := read_tool_span(span):
            self._check(span, span.start, span.end)
            checked_text(names.TOOL_NAME, tool_span.tool)
            call = self._contracts.reduce(tool_span)
            # These are only compared, and may be of any length, so digests are stored.
            call_id = call.call_id and derived_id(call.call_id)
            # Only MCP's spans are grouped differently. A replica of the last release cannot read
            # the name of a producer that it does not know.
            producer = Producer.MCP if call.producer is Producer.MCP else Producer.GENAI
            scope = derived_id(call.scope)
            self.calls.append(replace(call, call_id=call_id, scope=scope, producer=producer))
        else:
            return False
        return True

    def _check(self, span: SpanData, start: float, end: float) -> None:
        if span.service is not self._valid_service:  # A resource's spans share the object.
            self._valid_service = checked_text(names.SERVICE_NAME, span.service)
        if self._is_far_off(start, end):
            problem = "is over 10 minutes ahead or 5 years back; check the sender's clock"
            raise Malformed(TIMESTAMP, problem)

    def _is_far_off(self, start: float, end: float) -> bool:
        return not (self._oldest <= start <= self._latest and end <= self._latest)

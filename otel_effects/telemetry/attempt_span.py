"""The span of a call that is being made now: our own, or one that a framework already has."""

from opentelemetry import context, trace
from opentelemetry.sdk.trace.sampling import DEFAULT_ON
from opentelemetry.trace import Span, SpanContext, StatusCode, TraceFlags

from otel_effects.core.evidence import Attempt, SpanId, Subject, Transport
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.diagnostics import contained
from otel_effects.telemetry.emitter import TOOL_CALL, Emitter, is_failure, span_id
from otel_effects.telemetry.encode import Attributes, evidence_attributes
from otel_effects.telemetry.scrubbing import protected
from otel_effects.telemetry.span_data import nanoseconds
from otel_effects.telemetry.third_party.producers import Producer, rows_for
from otel_effects.telemetry.third_party.spans import tool_of

# Our attributes, and as many again for those that the span's owner has yet to add.
_ROOM_NEEDED = 48
_DEFAULT_ATTRIBUTE_LIMIT = 128
_MCP = Producer.MCP, Producer.LOGFIRE_MCP
_STARTING, _ENDING = contained("starting a span"), contained("ending a span")


def is_tool_span(span: Span, tool: str) -> bool:
    """Whether another instrumentation opened `span` for a call of this tool."""
    attributes = getattr(span, "attributes", None) or {}
    scope = getattr(getattr(span, "instrumentation_scope", None), "name", "")
    rows = [] if scope == "otel_effects" else rows_for(attributes, scope)
    # An MCP span alone is the transport's, and the MCP adapters hand over their own.
    is_the_tools = any(row.producer not in _MCP for row in rows)
    return is_the_tools and tool_of(rows, getattr(span, "name", ""), attributes) == tool


def _can_carry_evidence(span: Span) -> bool:
    if not span.is_recording() or not span.get_span_context().trace_flags.sampled:
        return False
    attributes = getattr(span, "attributes", None) or {}
    limit = getattr(getattr(span, "_limits", None), "max_span_attributes", None)
    room = (limit or _DEFAULT_ATTRIBUTE_LIMIT) - len(attributes)
    return room >= _ROOM_NEEDED and names.KIND not in attributes


def mark_as_part(span: Span, subject: Subject, request_hash: str, number: int | None) -> None:
    """Tie a span to its operation, when another span carries the evidence for the call."""
    with contained("tagging a span"):
        span.set_attribute(names.OPERATION_ID, subject.id)
        span.set_attribute(names.REQUEST_HASH, request_hash)
        if subject.run_id:
            span.set_attribute(names.RUN_ID, subject.run_id)
        if number:
            span.set_attribute(names.ATTEMPT, number)


class AttemptSpan:
    """The framework's span `host` if that can carry evidence, and else a span of our own."""

    hosted = False
    _span: Span = trace.INVALID_SPAN
    _ids = trace.INVALID_SPAN_CONTEXT
    _opened = False
    _started_at = 0.0
    _parent_of_children: Span | None = None

    def __init__(self, emitter: Emitter, host: Span | None) -> None:
        self._emitter, self._host = emitter, host
        self._around = context.get_current()
        self._caller = trace.get_current_span(self._around).get_span_context()

    @property
    def id(self) -> SpanId | None:
        return span_id(self._ids)

    @property
    def parent(self) -> SpanId | None:
        return span_id(self._caller)

    @property
    def trace_id(self) -> str | None:
        """The caller's trace, if the caller is in one."""
        return self._caller.trace_id.to_bytes(16).hex() if self._caller.is_valid else None

    def open(self, tool: str, start: float) -> None:
        """Open the span of a write or a refusal, which is kept whatever the sampler says."""
        with _STARTING:
            if not self._opened and not (self._host and self._take_host()):
                attributes = {**TOOL_CALL, names.TOOL_NAME: tool}
                self._start(self._emitter.tracer, tool, start, attributes)
                self._follow_sampler(f"{names.EXECUTE_TOOL} {tool}", attributes)

    def open_for_read(self, tool: str, start: float, attributes: Attributes) -> None:
        with _STARTING:
            if not self._opened and not (self._host and self._take_host()):
                self._start(self._emitter.tracers().sampled, tool, start, attributes)
            elif not self.hosted:  # An outer layer opened it under another contract.
                self._span.set_attributes(attributes)

    def _take_host(self) -> bool:
        if self._host and _can_carry_evidence(self._host):
            self._span, self._ids = self._host, self._host.get_span_context()
            self.hosted = self._opened = True
        return self.hosted

    def _start(self, tracer: trace.Tracer, tool: str, start: float, attributes: Attributes) -> None:
        self._span = tracer.start_span(
            f"{names.EXECUTE_TOOL} {tool}",
            self._around,
            attributes=attributes,
            start_time=nanoseconds(start),
        )
        self._opened, self._started_at = True, start
        self._ids = self._span.get_span_context()
        if self._ids.is_valid:
            self._parent_of_children = self._span

    def _follow_sampler(self, name: str, attributes: Attributes) -> None:
        """If the sampler would have dropped our span, the span's children are not sampled."""
        ids, sampler = self._ids, getattr(self._emitter.tracers().sampled, "sampler", None)
        if sampler is DEFAULT_ON and (
            self._caller.trace_flags.sampled or not self._caller.is_valid
        ):
            return
        wish = sampler and sampler.should_sample(None, ids.trace_id, name, attributes=attributes)
        if wish and not wish.decision.is_sampled():
            flags = TraceFlags(ids.trace_flags & ~TraceFlags.SAMPLED)
            unsampled = SpanContext(ids.trace_id, ids.span_id, False, flags, ids.trace_state)
            self._parent_of_children = trace.NonRecordingSpan(unsampled)

    def as_current(self, around: context.Context) -> context.Context:
        """The context in which the tool's body runs."""
        parent = self._parent_of_children
        return around if parent is None else trace.set_span_in_context(parent, around)

    def leave(self, subject: Subject, receipt: Attempt) -> None:
        """The caller has gone, and its span is about to end, while the body runs on."""
        if self.hosted:
            self.end(subject, receipt, {names.RETRYABLE: False})

    def end(self, subject: Subject, attempt: Attempt, notes: Attributes) -> None:
        with _ENDING:
            if self.hosted:
                self._tag_host(subject, attempt, notes)
            elif not self._opened:  # The caller was interrupted before the span began.
                self._emitter.evidence(subject, attempt)
            elif self._span.is_recording():
                if attempt.start != self._started_at:  # An outer layer's attempt opened the span.
                    notes = notes | {names.START: attempt.start, names.END: attempt.end}
                self._span.set_attributes(protected(evidence_attributes(subject, attempt)) | notes)
                if is_failure(attempt):
                    self._span.set_status(StatusCode.ERROR)
                self._span.end(nanoseconds(max(self._started_at, attempt.end)))

    def end_unchanged(self) -> None:
        with _ENDING:
            if self._span.is_recording():
                self._span.end()

    def end_as_part(self, subject: Subject, attempt: Attempt, retryable: bool) -> None:
        mark_as_part(self._span, subject, attempt.request_hash, None)
        with _ENDING:
            self._span.set_attribute(names.RETRYABLE, retryable)
            if not self.hosted:
                self._span.end(nanoseconds(attempt.end))

    def _tag_host(self, subject: Subject, attempt: Attempt, notes: Attributes) -> None:
        host, self._span = self._span, trace.INVALID_SPAN
        if host.is_recording():
            attributes = protected(evidence_attributes(subject, attempt))
            attributes.pop(names.ERROR_TYPE, None)  # The span's owner sets this attribute.
            # The host began before the guard's probe, so by its own times a retry would look blind.
            timing = {names.START: attempt.start, names.END: attempt.end}
            host.set_attributes({**attributes, **timing, **notes})
        elif attempt.transport is not Transport.PENDING:
            self._emitter.evidence(subject, attempt)

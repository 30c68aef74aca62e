"""Writes attempt, evidence and verdict spans. Nothing here raises."""

import copy
import os
from typing import NamedTuple

from opentelemetry import context, trace
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler
from opentelemetry.trace import Link, SpanContext, StatusCode, TraceFlags

from otel_effects.core.advice import Assessment, State
from otel_effects.core.evidence import Attempt, Evidence, Outcome, SpanId, Subject, Transport
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.diagnostics import contained
from otel_effects.telemetry.encode import Attributes, evidence_attributes, subject_attributes
from otel_effects.telemetry.scrubbing import protected
from otel_effects.telemetry.span_data import nanoseconds

SCOPE = "otel_effects"
_MAX_LINKS = 64
_FLUSH_MILLISECONDS = 5000
_NOT_FAILURES = frozenset({Transport.OK, Transport.PENDING, Transport.PAUSED})
TOOL_CALL: Attributes = {names.GENAI_OPERATION: names.EXECUTE_TOOL, names.TOOL_TYPE: "function"}


def is_failure(attempt: Attempt) -> bool:
    """Whether the attempt's span gets an error status."""
    return attempt.transport not in _NOT_FAILURES and not attempt.replayed


def span_id(ids: SpanContext) -> SpanId | None:
    if not ids.is_valid:
        return None
    return SpanId(ids.trace_id.to_bytes(16).hex(), ids.span_id.to_bytes(8).hex())


def span_context(ids: SpanId) -> SpanContext:
    sampled = TraceFlags(TraceFlags.SAMPLED)
    return SpanContext(int(ids.trace, 16), int(ids.span, 16), is_remote=True, trace_flags=sampled)


class Tracers(NamedTuple):
    provider: trace.TracerProvider
    sampled: trace.Tracer  # Follows the application's sampler.
    keeping: trace.Tracer


class Emitter:
    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        """With no provider, the global one is used, even if it is set later."""
        self._provider = provider
        self._tracers: Tracers | None = None

    @property
    def provider(self) -> trace.TracerProvider:
        return self._provider or trace.get_tracer_provider()

    def use(self, provider: trace.TracerProvider | None) -> None:
        self._provider = provider

    @property
    def tracer(self) -> trace.Tracer:
        """Keeps every span. With one attempt sampled out, a verdict would be wrong."""
        return self.tracers().keeping

    def tracers(self) -> Tracers:
        provider = self._provider or trace.get_tracer_provider()
        if self._tracers is None or self._tracers.provider is not provider:
            sampled = keeping = provider.get_tracer(SCOPE)
            if isinstance(getattr(sampled, "sampler", None), Sampler):
                keeping = copy.copy(sampled)
                keeping.sampler = ALWAYS_ON  # type: ignore[attr-defined]
            self._tracers = Tracers(provider, sampled, keeping)
        return self._tracers

    def service_name(self) -> str:
        """The name that spans carry or, with no SDK, the one that they would carry."""
        resource = getattr(self.provider, "resource", None)
        if resource is None and {"OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"} & set(os.environ):
            from opentelemetry.sdk.resources import OTELResourceDetector

            resource = OTELResourceDetector().detect()
        name = str(resource.attributes.get(names.SERVICE_NAME, "")) if resource else ""
        # The SDK may append the executable's name, which must not split one service in two.
        return names.UNKNOWN_SERVICE if not name or name.startswith(names.UNKNOWN_SERVICE) else name

    def evidence(self, subject: Subject, evidence: Evidence, *, again: bool = False) -> None:
        """A span for something that has already happened, and may have been sent before."""
        if isinstance(evidence, Outcome) and evidence.met is None:
            return  # A check that failed says nothing about the outcome.
        with contained("emitting a span"):
            attributes = protected(evidence_attributes(subject, evidence))
            name = f"effect.{evidence.kind}"
            failed = False
            if again:
                attributes[names.COPY] = True
            elif isinstance(evidence, Attempt) and evidence.transport is not Transport.PENDING:
                # The span that a dead process never sent.
                name, failed = names.EXECUTE_TOOL, is_failure(evidence)
                attributes |= TOOL_CALL
            parent = context.Context()
            if evidence.span:
                original = trace.NonRecordingSpan(span_context(evidence.span))
                parent = trace.set_span_in_context(original, parent)
            span = self.tracer.start_span(
                f"{name} {subject.tool}".strip(),
                parent,
                attributes=attributes,
                start_time=nanoseconds(evidence.start),
            )
            if failed:
                span.set_status(StatusCode.ERROR)
            span.end(nanoseconds(evidence.end))

    def verdict(self, subject: Subject, assessment: Assessment) -> None:
        with contained("emitting a verdict span"):
            span = self.tracer.start_span(
                verdict_name(subject),
                context.Context(),
                attributes=verdict_attributes(subject, assessment),
                links=[Link(span_context(ids)) for ids in verdict_links(assessment)],
            )
            if assessment.state is State.NEEDS_HUMAN:
                span.set_status(StatusCode.ERROR)
            span.end()

    def flush(self) -> None:
        with contained("flushing spans"):
            if flush := getattr(self.provider, "force_flush", None):
                flush(_FLUSH_MILLISECONDS)


def verdict_name(subject: Subject) -> str:
    return f"effect.verdict {subject.tool}".strip()


def verdict_links(assessment: Assessment) -> list[SpanId]:
    return [record.span for record in assessment.history.evidence[-_MAX_LINKS:] if record.span]


def verdict_attributes(subject: Subject, assessment: Assessment) -> Attributes:
    return {
        names.KIND: "verdict",
        **subject_attributes(subject),
        names.TOOL_CLASS: subject.tool_class.value,
        names.VERDICT: assessment.verdict.value,
        names.REASON: assessment.reason.value,
        names.NEXT: assessment.next.value,
        names.STATE: assessment.state.value,
    }

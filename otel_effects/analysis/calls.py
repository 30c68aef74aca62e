"""Another producer's tool span, reduced to what a verdict needs. Its arguments are not kept."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from otel_effects.core.evidence import Attempt, SpanId, Terms, ToolClass, Transport
from otel_effects.core.identity import derived_id, intent_id
from otel_effects.core.spelling import Unspellable
from otel_effects.runtime.arguments import Arguments, InvalidArguments
from otel_effects.runtime.contract import Contract, Mode
from otel_effects.telemetry.foreign import Producer, ToolSpan
from otel_effects.telemetry.span_data import SpanData


@dataclass(frozen=True, slots=True, kw_only=True)
class SeenCall:
    service: str
    tool: str
    scope: str
    producer: Producer
    span: SpanId
    start: float
    end: float
    transport: Transport
    call_id: str | None
    request_hash: str | None = None  # None if the arguments were not captured.
    identity: str | None = None
    key: str | None = None

    def is_same_call_as(self, outer: "SeenCall") -> bool:
        """For the nearest enclosing tool span. A server that is mounted gets a name prefix."""
        if self.call_id and outer.call_id and self.call_id != outer.call_id:
            return False
        mounted = self.producer is Producer.MCP and outer.tool.endswith(f"_{self.tool}")
        return mounted or self.tool == outer.tool

    def within(self, outer: "SeenCall") -> "SeenCall":
        """This dispatch as its caller knew it. A failure at any layer is what the caller saw."""
        known = outer if outer.request_hash else self
        return replace(
            self,
            service=outer.service,
            tool=outer.tool,
            producer=outer.producer,
            transport=outer.transport if self.transport is Transport.OK else self.transport,
            call_id=outer.call_id or self.call_id,
            request_hash=known.request_hash,
            identity=known.identity,
            key=known.key,
        )


class Contracts:
    def __init__(self, declared: Mapping[str, Contract], secret: bytes | None) -> None:
        self._declared = declared
        self._secret = secret

    def of(self, tool: str) -> Contract:
        return self._declared.get(tool) or _UNDECLARED.model_copy(update={"name": tool})

    def reduce(self, span: SpanData, tool_span: ToolSpan) -> SeenCall:
        call = SeenCall(
            service=span.service,
            tool=tool_span.tool,
            scope=span.scope,
            producer=tool_span.producer,
            span=span.id,
            start=span.start,
            end=max(span.start, span.end),
            transport=tool_span.transport,
            call_id=tool_span.call_id,
        )
        if tool_span.arguments is None:
            return call
        contract = self.of(call.tool)
        try:
            arguments = Arguments(contract, tool_span.arguments)
            request_hash = arguments.request_hash(self._secret)
            key = tool_span.arguments.get(contract.key_argument or "")
            key = derived_id(str(key)) if key else None
        except (InvalidArguments, Unspellable):
            return call
        try:
            identity = derived_id(arguments.identity()) if contract.identity_names else request_hash
        except (InvalidArguments, Unspellable):
            identity = request_hash  # An exact repeat can still be recognised.
        return replace(call, request_hash=request_hash, identity=identity, key=key)

    def operation_id(self, call: SeenCall) -> str:
        """A call whose arguments are unknown is an operation of its own, so it is no retry."""
        spans_traces = call.identity is not None and self.of(call.tool).scope == "service"
        return intent_id(
            service=call.service,
            tenant=None,
            run_id=None if spans_traces else call.span.trace,
            tool=call.tool,
            identity=call.identity or [call.span.span],
            secret=self._secret,
        )

    def attempt(self, call: SeenCall) -> Attempt:
        contract = self._declared.get(call.tool)
        return Attempt(
            id=call.span.trace + call.span.span,
            start=call.start,
            end=call.end,
            span=call.span,
            transport=call.transport,
            request_hash=call.request_hash or "",
            tool_class=contract.tool_class if contract else ToolClass.UNKNOWN,
            key=call.key,
            terms=contract.terms if contract else Terms(),
        )


_UNDECLARED = Contract.model_validate({"name": "?", "class": "unknown", "mode": Mode.OBSERVE})

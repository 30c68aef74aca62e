"""Who has sent a message, and to which run it belongs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from opentelemetry import context, propagate

from otel_effects.instrumentation.catalog import Catalog
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.policy.mandates import Principal
from otel_effects.proxy.link import Exchange
from otel_effects.proxy.messages import Message
from otel_effects.runtime.reconcile.sessions import Owner

FRAMEWORK = "mcp-proxy"
_TRACE_CONTEXT = "traceparent", "tracestate", "baggage"
_OF_ONE_REQUEST = "progressToken", "io.modelcontextprotocol/", "otel-effects/", *_TRACE_CONTEXT


class Caller(NamedTuple):
    principal: Principal | None
    tenant: str | None

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant, self.principal.id if self.principal else None)


class _Headers(dict[str, str]):
    """The config may spell a header's name in any case."""

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower()) or default


def context_of(message: Message | None, exchange: Exchange) -> Mapping[str, Any]:
    """Where the config's `{context: NAME}` looks. Over HTTP, anybody could write the `_meta`."""
    if exchange.headers is not None:
        return _Headers(exchange.headers)
    return message.meta if message else {}


def caller_of(catalog: Catalog, message: Message | None, exchange: Exchange) -> Caller:
    """The config's `{fn: ...}` gets a call with no name, because this may be no tool call."""
    if not catalog.identifies_callers:
        return Caller(None, None)
    arguments = message.params.get("arguments") if message else None
    call = ToolCall(
        framework=FRAMEWORK,
        name="",
        arguments=arguments if isinstance(arguments, dict) else {},
        proceed=dict,
        refuse=str,
        context=context_of(message, exchange),
    )
    return Caller(catalog.principal(call), catalog.tenant(call))


def identity_in_meta(catalog: Catalog, message: Message, exchange: Exchange) -> dict[str, Any]:
    """The entries of `_meta` that say who is calling, which the server may go by too."""
    if exchange.headers is not None:
        return {}
    sources = [s for s in (catalog.principal_source, catalog.tenant_source) if isinstance(s, tuple)]
    if any(kind == "fn" for kind, _ in sources):  # The function may read any of them.
        names = [name for name in message.meta if not name.startswith(_OF_ONE_REQUEST)]
    else:
        names = ["baggage" if kind == "baggage" else n for kind, n in sources if kind != "argument"]
    return {name: message.meta[name] for name in names if name in message.meta}


def join_hosts_trace(message: Message, exchange: Exchange) -> None:
    """For the rest of the running task, which serves only this message."""
    for carrier in (message.meta, exchange.headers or {}):
        if given := {k: v for k in _TRACE_CONTEXT if isinstance(v := carrier.get(k), str)}:
            context.attach(propagate.extract(given))
            return

"""The MCP SDK's client, 1.x and 2.x. Every framework's MCP tools pass through it."""

import inspect
import weakref
from collections.abc import Mapping
from typing import Any

from otel_effects.instrumentation.adapters import mcp_wire
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.seam import async_hook
from otel_effects.instrumentation.tool_call import DetailedCall
from otel_effects.telemetry.contain import contained

# A call carries neither hints nor a schema, so each session's listings are remembered.
_listed: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


async def _remember(wrapped: Any, session: Any, args: Any, kwargs: Any) -> Any:
    listing = await wrapped(*args, **kwargs)
    with contained("reading an MCP tool list"):
        _listed.setdefault(session, {}).update({tool.name: tool for tool in listing.tools})
    return listing


def _describe(wrapped: Any, session: Any, args: Any, kwargs: Any) -> DetailedCall:
    bound = inspect.signature(wrapped).bind(*args, **kwargs)
    name, arguments = bound.arguments["name"], bound.arguments.get("arguments") or {}
    tools = _listed.get(session, {})

    def proceed(filled: Mapping[str, Any]) -> Any:
        if filled:
            bound.arguments["arguments"] = {**arguments, **filled}
        if "meta" in bound.signature.parameters and (ours := mcp_wire.outgoing(name)):
            bound.arguments["meta"] = {**(bound.arguments.get("meta") or {}), **ours}
        return wrapped(*bound.args, **bound.kwargs)

    return DetailedCall(
        framework="mcp-client",
        name=name,
        arguments=arguments,
        proceed=proceed,
        refuse=mcp_wire.refusal_result,
        failure=mcp_wire.failure,
        schema=mcp_wire.field(tools.get(name), "input_schema", "inputSchema"),
        read_only=mcp_wire.is_read_only(getattr(tools.get(name), "annotations", None)),
        agent_tools=tools,
    )


ADAPTER = Adapter(
    "mcp client",
    ("mcp",),
    lambda _: (
        Hook("mcp.client.session", "ClientSession.call_tool", async_hook(_describe)),
        Hook("mcp.client.session", "ClientSession.list_tools", _remember),
    ),
)

"""The answer to `tools/list` in FastMCP's server, after its middleware and before its paging."""

from typing import Any

from otel_effects.instrumentation.definitions.mcp_listing import (
    FOR_ROUTING,
    for_routing,
    routing_hooks,
)
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition


async def _list_tools(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
    """Only the outermost list is changed. Middleware may cache those of the servers inside it."""
    is_answer = False
    with SHOWING:
        is_answer = not FOR_ROUTING.get() and _request_method() == "tools/list"
    if not is_answer:
        return await wrapped(*args, **kwargs)
    with for_routing():
        tools = await wrapped(*args, **kwargs)
        with SHOWING:
            return await _limited(server, tools)
    return tools


def _request_method() -> str | None:
    from fastmcp.server.dependencies import fastmcp_request_ctx

    request = fastmcp_request_ctx.get()
    return str(request._srctx.method) if request else None


async def _limited(server: Any, tools: list[Any]) -> list[Any]:
    from fastmcp import Context

    async with Context(fastmcp=server) as context:
        caller = principal(framework="mcp-server", context=context)
        names = {tool.name: await _name_at_the_gate(tool) for tool in tools}

    def read(tool: Any) -> Listed | None:
        name = names[tool.name]
        return Listed(name, tool.description, tool.parameters) if name else None

    return shown(tools, caller, read, _copy)


async def _name_at_the_gate(tool: Any) -> str | None:
    """A mounted server's tool passes the gate under the name that it has in that server."""
    from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool

    while isinstance(tool, FastMCPProviderTool):
        tool = await tool._server.get_tool(tool._original_name)
    return str(tool.name) if tool else None


def _copy(tool: Any, definition: Definition) -> Any:
    description = definition.description or tool.description
    return tool.model_copy(update={"description": description, "parameters": definition.schema})


ADAPTER = Adapter(
    "fastmcp definitions",
    ("fastmcp", "fastmcp-slim"),
    lambda _: (
        Hook("fastmcp.server.server", "FastMCP.list_tools", _list_tools),
        *routing_hooks("fastmcp.server.providers.proxy", "ProxyProvider._list_tools"),
        *routing_hooks("fastmcp.client.group", "ClientGroup.list_tools"),
    ),
    tested_with="fastmcp 4.2",
    shows_limits=True,
)

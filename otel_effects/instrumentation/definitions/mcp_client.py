"""The result of `list_tools` in the MCP SDK's client, 1.x and 2.x."""

from typing import Any

from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.adapters.mcp import sending
from otel_effects.instrumentation.definitions.mcp_listing import (
    FOR_ROUTING,
    copy_tool,
    read_tool,
    routing_hooks,
    with_tools,
)
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition


async def _list_tools(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The session and our client adapter have kept the server's own list before this sees it."""
    listing = await wrapped(*args, **kwargs)
    with SHOWING:
        if FOR_ROUTING.get():
            return listing.model_copy(update={"tools": _described(listing.tools)})
        return with_tools(listing, _for_a_model(listing.tools))
    return listing


def _described(tools: list[Any]) -> list[Any]:
    """Every tool, with its limits stated in its description and with its schema unchanged.

    A framework may rename a tool, and its own hook then finds no limit under the new name.
    """

    def read(tool: Any) -> Listed:
        return read_tool(tool)._replace(schema=None)

    def copy(tool: Any, definition: Definition) -> Any:
        return tool.model_copy(update={"description": definition.description})

    return shown(tools, None, read, copy, keep_all=True)


def _for_a_model(tools: list[Any]) -> list[Any]:
    """The tools that the caller may use. A mandate leaves none out unless some mandate names one
    of them, because the mandates may know them all under a prefix."""
    named = {verb for each in catalog.current.policy.mandates.values() for verb in each.verbs}
    same_names = any(tool.name in named for tool in tools)
    caller = principal(framework=sending.FRAMEWORK, context=None) if same_names else None
    return shown(tools, caller, read_tool, copy_tool)


ADAPTER = Adapter(
    "mcp client definitions",
    ("mcp",),
    lambda _: (
        Hook("mcp.client.session", "ClientSession.list_tools", _list_tools),
        *routing_hooks("mcp.client.session_group", "ClientSessionGroup._aggregate_components"),
    ),
    tested_with="mcp 1.30 and 2.4",
    shows_limits=True,
)

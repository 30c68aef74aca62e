"""The answer to `tools/list` in the MCP SDK's servers, 1.x and 2.x, high-level and low-level."""

from dataclasses import replace
from functools import partial
from typing import Any

from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.definitions.mcp_listing import (
    FOR_ROUTING,
    copy_tool,
    read_tool,
    with_tools,
)
from otel_effects.instrumentation.definitions.shown import SHOWING, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook


def _limited(listing: Any, context: Any) -> Any:
    caller = principal(framework="mcp-server", context=context)
    return with_tools(listing, shown(listing.tools, caller, read_tool, copy_tool))


def _get_handler(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    entry = wrapped(*args, **kwargs)
    with SHOWING:
        is_listing = entry and "tools/list" in (*args, *kwargs.values())
        # A surface and the proxy state their own limits.
        if is_listing and _package_of(entry.handler) != "otel_effects":
            return replace(entry, handler=partial(_list_tools, entry.handler))
    return entry


def _package_of(handler: Any) -> str:
    function = handler.func if isinstance(handler, partial) else handler
    return str(getattr(function, "__module__", "")).partition(".")[0]


async def _list_tools(handler: Any, request: Any, params: Any) -> Any:
    result = await handler(request, params)
    if FOR_ROUTING.get() or catalog.current.policy.is_empty:
        return result
    with SHOWING:
        from mcp.server.mcpserver import Context, MCPServer
        from mcp.types import ErrorData, ListToolsResult

        if isinstance(result, ErrorData):
            return result
        listing = ListToolsResult.model_validate(result) if isinstance(result, dict) else result
        if _package_of(handler) == "fastmcp":  # Its own hook has chosen the tools.
            return with_tools(listing, listing.tools)
        server = getattr(handler, "__self__", None)
        if isinstance(server, MCPServer):  # The principal's source gets what it gets at a call.
            return _limited(listing, Context(request_context=request, mcp_server=server))
        return _limited(listing, request)
    return result


class _ListHandlerV1:
    """Goes around the server's handler, which keeps the tools that calls are validated against."""

    def __init__(self, server: Any, handler: Any) -> None:
        self._server, self._handler = server, handler

    async def __call__(self, request: Any) -> Any:
        result = await self._handler(request)
        if request is None or catalog.current.policy.is_empty:  # None: it refreshes those tools.
            return result
        with SHOWING:
            from mcp.server.fastmcp import Context  # type: ignore[attr-defined,unused-ignore]

            context = Context(request_context=self._server.request_context)
            return type(result)(_limited(result.root, context))
        return result


def _handle_request_v1(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
    """The handler is wrapped at a request, since the server may be older than `instrument()`."""
    with SHOWING:
        from mcp.types import ListToolsRequest

        handler = server.request_handlers.get(ListToolsRequest)
        if handler and not isinstance(handler, _ListHandlerV1):
            server.request_handlers[ListToolsRequest] = _ListHandlerV1(server, handler)
    return wrapped(*args, **kwargs)


def _hooks(version: str) -> list[Hook]:
    if version.startswith("1."):
        return [Hook("mcp.server.lowlevel.server", "Server._handle_request", _handle_request_v1)]
    return [Hook("mcp.server.lowlevel.server", "Server.get_request_handler", _get_handler)]


ADAPTER = Adapter(
    "mcp server definitions", ("mcp",), _hooks, tested_with="mcp 1.30 and 2.4", shows_limits=True
)

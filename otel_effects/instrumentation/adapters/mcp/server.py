"""The MCP SDK's servers, 1.x and 2.x: tools made from functions, and low-level handlers."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import wrapt

from otel_effects.core.evidence import Transport
from otel_effects.instrumentation import hooks
from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.definitions.mcp_listing import for_routing
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.interceptor import Interceptor
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import refuse_unlisted
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.context import CALL
from otel_effects.runtime.execution.layer import Body
from otel_effects.telemetry.diagnostics import contained

_HOOKED_FURTHER_IN = ("mcp", "fastmcp", "otel_effects")


def served_call(name: str, meta: Any, **details: Any) -> ToolCall:
    details.setdefault("refuse", compat.refusal_result)
    details.setdefault("_result_form", compat.result_form)
    return ToolCall(
        framework="mcp-server",
        name=name,
        _failure=compat.failure,
        abandoned=compat.client_has_gone,
        _served=True,
        _mark_failed=compat.marked_failed,
        _remote=compat.incoming(meta),
        **details,
    )


def served_request(name: str, meta: Any, request: Any, proceed: Body, **details: Any) -> ToolCall:
    """`request` is the request's parameters, or a context that has their fields."""
    continues = compat.continues(request)
    return served_call(
        name, meta, proceed=partial(_serve, proceed), _continues=continues, **details
    )


async def _serve(proceed: Body, filled: Mapping[str, Any]) -> Any:
    """Tells the client whether the tool has run, where the protocol's answer would mislead it."""
    layer = CALL.get().nearest(Interceptor)
    assert layer is not None
    try:
        result = await proceed(filled)
    except Exception as error:
        if compat.is_rejected_before_the_tool(error) and not layer.forwarded:
            with contained("marking an MCP error"):  # The tool has let out another server's error.
                said = error.error  # type: ignore[attr-defined]
                data = said.data if isinstance(said.data, Mapping) else {"data": said.data}
                said.data = {**data, compat.TRANSPORT: Transport.ERROR.value}
        raise
    unrun = layer.function_patch and not layer.function_ran
    if unrun and type(result).__name__ == "InputRequiredResult":  # A parameter's resolver asks.
        return compat.with_transport(result, Transport.PAUSED)
    return result


def _describe_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall:
    bound = inspect.signature(wrapped).bind(*args, **kwargs)
    arguments, context = bound.arguments["arguments"], bound.arguments.get("context")

    def proceed(filled: Mapping[str, Any]) -> Any:
        bound.arguments["arguments"] = {**arguments, **filled}
        return wrapped(*bound.args, **bound.kwargs)

    return served_request(
        tool.name,
        _meta_of(context),
        context,
        arguments=arguments,
        proceed=proceed,
        schema=tool.parameters,
        read_only=compat.is_read_only(tool.annotations),
        context=context,
        function=wrap_tool_function(tool, "fn"),
        forwards_to=tool.name,
        _siblings=partial(_sibling_tool, context),
    )


def _sibling_tool(context: Any, name: str) -> Sibling | None:
    server = getattr(context, "_mcp_server", None) or getattr(context, "_fastmcp", None)
    if server is None or (tool := server._tool_manager.get_tool(name)) is None:
        return None
    return Sibling(lambda arguments: tool.run(dict(arguments), context=context))


def _sibling_handler(server: Any, handler: Any, context: Any, params: Any, name: str) -> Sibling:
    """The handler is called only for a tool that the server lists. A handler that has one tool
    may ignore the name, and would then take the probe's call for its write."""

    async def call(arguments: Mapping[str, Any]) -> Any:
        lister = server.get_request_handler("tools/list") or refuse_unlisted(name)
        with for_routing():  # A probing tool may be hidden from the model.
            listing = await lister.handler(context, lister.params_type())
        if all(tool.name != name for tool in listing.tools):
            refuse_unlisted(name)
        request = type(params)(name=name, arguments=dict(arguments), _meta=params.meta)
        return await handler(context, request)

    return Sibling(call)


def _sibling_handler_v1(server: Any, handler: Any, name: str) -> Sibling:
    async def call(arguments: Mapping[str, Any]) -> Any:
        if await server._get_cached_tool_definition(name) is None:
            refuse_unlisted(name)
        result = await handler(name, dict(arguments))
        return result[1] if isinstance(result, tuple) else result  # The structured content.

    return Sibling(call)


def _meta_of(holder: Any) -> Any:
    try:
        return holder.request_context.meta
    except (AttributeError, LookupError, ValueError):
        return None  # Called in process, outside any request.


def _describe_handler(server: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> ToolCall:
    context, params = args
    arguments = params.arguments or {}

    def proceed(filled: Mapping[str, Any]) -> Any:
        update = {"arguments": {**arguments, **filled}}
        return wrapped(context, params.model_copy(update=update) if filled else params)

    return served_request(
        params.name,
        context.meta,
        params,
        arguments=arguments,
        proceed=proceed,
        context=context,
        _siblings=partial(_sibling_handler, server, wrapped, context, params),
    )


def _describe_handler_v1(server: Any, wrapped: Any, _: Any, args: Any, kwargs: Any) -> ToolCall:
    name, arguments = args
    return served_call(
        name,
        _meta_of(server),
        arguments=arguments,
        proceed=lambda filled: wrapped(name, {**arguments, **filled}),
        _siblings=partial(_sibling_handler_v1, server, wrapped),
    )


def _intercepted(handler: Any, describe: Callable[..., ToolCall]) -> Any:
    """The high-level servers are built on a handler too, and have hooks further in."""
    function = handler.func if isinstance(handler, partial) else handler
    if getattr(function, "__module__", "").partition(".")[0] in _HOOKED_FURTHER_IN:
        return handler
    hook = async_hook(describe)

    def switched(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        """The server keeps this wrapper, so `uninstrument` can only switch it off."""
        if hooks.current.active:
            return hook(wrapped, instance, args, kwargs)
        return wrapped(*args, **kwargs)

    return wrapt.FunctionWrapper(handler, switched)


def _new_server(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
    if handler := kwargs.get("on_call_tool"):
        describe = partial(_describe_handler, server)
        kwargs = {**kwargs, "on_call_tool": _intercepted(handler, describe)}
    return wrapped(*args, **kwargs)


def _new_handler(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
    bound = inspect.signature(wrapped).bind(*args, **kwargs)
    if bound.arguments.get("method") == "tools/call" and "handler" in bound.arguments:
        describe = partial(_describe_handler, server)
        bound.arguments["handler"] = _intercepted(bound.arguments["handler"], describe)
    return wrapped(*bound.args, **bound.kwargs)


def _new_handler_v1(wrapped: Any, server: Any, args: Any, kwargs: Any) -> Any:
    register = wrapped(*args, **kwargs)

    def decorator(handler: Any) -> Any:
        register(_intercepted(handler, partial(_describe_handler_v1, server)))
        return handler

    return decorator


def _hooks(version: str) -> tuple[Hook, ...]:
    if version.startswith("1."):
        return (
            Hook("mcp.server.fastmcp.tools.base", "Tool.run", async_hook(_describe_tool)),
            Hook("mcp.server.lowlevel.server", "Server.call_tool", _new_handler_v1),
        )
    return (
        Hook("mcp.server.mcpserver.tools.base", "Tool.run", async_hook(_describe_tool)),
        Hook("mcp.server.lowlevel.server", "Server.__init__", _new_server),
        Hook("mcp.server.lowlevel.server", "Server.add_request_handler", _new_handler),
    )


ADAPTER = Adapter("mcp server", ("mcp",), _hooks, tested_with="mcp 1.30 and 2.4")

"""FastMCP's server. Its client goes through the MCP SDK's."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.instrumentation.adapters.mcp.server import served_request
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import refuse_unlisted
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.results import ResultForm


def _refuse(refusal: Refused) -> Any:
    from fastmcp.tools.base import ToolResult

    return ToolResult(content=str(refusal), is_error=True, meta=compat.refusal_meta(refusal))


def _result_form() -> ResultForm:
    from fastmcp.tools.base import ToolResult
    from mcp.types import CallToolResult

    def unwrap(result: Any) -> Any:
        parts = {"structuredContent": result.structured_content, "_meta": result.meta}
        return CallToolResult.model_validate({"content": result.content, **parts})

    def wrap(value: object) -> Any:
        result = compat.as_result(value)
        structured = compat.field(result, "structured_content", "structuredContent")
        return ToolResult(content=result.content, structured_content=structured, meta=result.meta)

    return ResultForm("fastmcp", CallToolResult, unwrap, wrap)


def _sibling(context: Any, name: str) -> Sibling | None:
    """A server that mounts, proxies or renames tools is taken to have this one until the call,
    because only its own tools can be looked up without waiting."""
    if (server := context._fastmcp()) is None:
        return None
    is_own = any(part.name == name for part in list(server._local_provider._components.values()))
    if not (is_own or len(server.providers) > 1 or server._transforms):
        return None

    async def call(arguments: Mapping[str, Any]) -> Any:
        tool = await server.get_tool(name) or refuse_unlisted(name)
        return await tool._run(dict(arguments))

    return Sibling(call, needs_loop=not is_own)


def _describe(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall:
    from fastmcp.server.dependencies import get_context

    arguments = args[0] if args else kwargs["arguments"]
    try:
        context = get_context()
    except RuntimeError:
        context = None  # Called in process, outside any request.
    source = getattr(tool, "parent_tool", tool)  # A transform or a proxy may have renamed it.
    return served_request(
        tool.name,
        getattr(getattr(context, "request_context", None), "meta", None),
        context,
        arguments=arguments,
        proceed=lambda filled: wrapped({**arguments, **filled}),
        refuse=_refuse,
        _result_form=_result_form,
        schema=tool.parameters,
        read_only=compat.is_read_only(tool.annotations),
        context=context,
        function=wrap_tool_function(tool, "fn"),
        forwards_to=getattr(source, "_backend_name", None) or source.name,
        _siblings=partial(_sibling, context) if context else None,
    )


ADAPTER = Adapter(
    "fastmcp",
    ("fastmcp", "fastmcp-slim"),
    lambda _: [Hook("fastmcp.tools.base", "Tool._run", async_hook(_describe))],
    tested_with="fastmcp 4.2",
)

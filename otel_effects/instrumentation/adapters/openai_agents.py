"""The OpenAI Agents SDK: function tools, hand-built tools and MCP tools."""

import inspect
import json
from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from typing import Any

from otel_effects.core.evidence import Transport
from otel_effects.instrumentation.adapters.mcp.compat import is_read_only
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.interceptor import Interceptor
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import CALL_ID, refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.context import CALL
from otel_effects.runtime.execution.layer import Failure
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.runtime.transcript import from_openai, turn_of

_INVOKE = "_invoke_function_tool_with_metadata"


def _note_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The SDK turns an exception into text before the outer hook can see it."""
    layer = CALL.get().nearest(Interceptor)
    if layer and layer.framework == ADAPTER.name and "error" in kwargs:
        layer.body_error = layer.body_error or kwargs["error"]
    return wrapped(*args, **kwargs)


def closure_of(tool: Any) -> dict[str, Any]:
    """The SDK keeps a tool's function, and an MCP tool's definition, only in a closure."""
    invoke = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    names = getattr(getattr(invoke, "__code__", None), "co_freevars", ())
    return dict(zip(names, getattr(invoke, "__closure__", None) or (), strict=True))


def _sibling(context: Any, caller: Any, server: Any, prefix: str, name: str) -> Sibling | None:
    """`server` is the MCP server of the tool `caller`, if any. Its tools' names have `prefix`."""
    agent = getattr(context, "agent", None)
    if server and (found := _mcp_sibling(context, server, name.removeprefix(prefix))):
        return found
    if functions := _functions_named(name, agent, caller):
        # Tools of one name may be of different accounts, so a probe does not pick among them.
        is_clear = len(functions) == 1
        return Sibling(partial(_call_function, context, functions[0])) if is_clear else None
    others = () if server else getattr(agent, "mcp_servers", ())
    listing = [found for other in others if (found := _mcp_sibling(context, other, name))]
    return listing[0] if len(listing) == 1 else None


def _functions_named(name: str, agent: Any, caller: Any) -> list[Any]:
    """The agent's function tools of this name. If some are in the caller's namespace, only they."""

    def namespace(tool: Any) -> object:
        return getattr(tool, "_tool_namespace", None)

    tools = getattr(agent, "tools", ())
    named = [tool for tool in tools if tool.name == name and hasattr(tool, "on_invoke_tool")]
    return [tool for tool in named if namespace(tool) == namespace(caller)] or named


def _mcp_sibling(context: Any, server: Any, name: str) -> Sibling | None:
    is_open = getattr(server, "session", None) is not None
    for definition in (is_open and getattr(server, "_tools_list", None)) or ():
        if definition.name == name:
            return Sibling(partial(_call_server, context, server, definition), needs_loop=True)
    return None


async def _call_function(caller: Any, tool: Any, arguments: Mapping[str, Any]) -> Any:
    context = await _approved_context(caller, tool, arguments)
    # The invoker around this one turns an exception into text, which would read as an answer.
    invoke = getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)
    return await invoke(context, context.tool_arguments)


async def _call_server(
    caller: Any, server: Any, definition: Any, arguments: Mapping[str, Any]
) -> Any:
    """The SDK's tool for a server drops the result's `isError`, so the server is called itself."""
    from agents.mcp.util import MCPUtil

    tool = MCPUtil.to_function_tool(definition, server, False, caller.agent)
    context = await _approved_context(caller, tool, arguments)
    meta = await MCPUtil._resolve_meta(server, context, definition.name, dict(arguments))
    options: dict[str, Any] = {"meta": meta} if meta else {}
    return await server.call_tool(definition.name, dict(arguments), **options)


async def _approved_context(caller: Any, tool: Any, arguments: Mapping[str, Any]) -> Any:
    from agents.tool_context import ToolContext

    context = ToolContext(
        caller.context,
        tool_name=tool.name,
        tool_call_id=CALL_ID,
        tool_arguments=json.dumps(arguments),
        agent=caller.agent,
        run_config=caller.run_config,
    )
    needed = tool.needs_approval
    needed = needed(context, dict(arguments), CALL_ID) if callable(needed) else needed
    if await needed if inspect.isawaitable(needed) else needed:
        refuse_unapproved(tool.name)
    return context


def _describe(wrapped: Any, _: Any, args: Any, kwargs: Any) -> ToolCall | None:
    from agents.tool import _FunctionToolInvocationResult as Result

    tool, context, text = kwargs["function_tool"], kwargs["context"], kwargs["arguments"]
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = text
    if not isinstance(arguments, dict):
        arguments = {"input": text}

    def proceed(filled: Mapping[str, Any]) -> Any:
        changed = {"arguments": json.dumps({**arguments, **filled})} if filled else {}
        return wrapped(*args, **{**kwargs, **changed})

    def failure(result: Any) -> Failure | None:
        """With no exception behind it, the SDK's own error is its timeout."""
        timed_out = isinstance(result, Result) and result.is_sdk_generated_error
        return Failure(Transport.NO_RESPONSE) if timed_out else None

    cells = closure_of(tool)
    function = cells.get("the_func")
    mcp_tool = cells["tool"].cell_contents if {"server", "tool"} <= cells.keys() else tool
    server = None if mcp_tool is tool else cells["server"].cell_contents
    agent_tools = getattr(getattr(context, "agent", None), "tools", ())
    return ToolCall(
        framework="openai-agents",
        name=tool.name,
        arguments=arguments,
        proceed=proceed,
        refuse=lambda refusal: Result(str(refusal), is_sdk_generated_error=True),
        _failure=failure,
        _result_form=lambda: ResultForm(ADAPTER.name, Any, attrgetter("output"), Result),
        call_id=context.tool_call_id,
        conversation_id=getattr(context.run_config, "group_id", None),
        _read_turn=lambda: turn_of(map(from_openai, context.turn_input)),
        schema=tool.params_json_schema,
        read_only=is_read_only(getattr(tool, "_mcp_annotations", None)),
        context=context.context,
        agent_tools=[other.name for other in agent_tools],
        function=function and wrap_tool_function(function, "cell_contents"),
        forwards_to=mcp_tool.name,
        _siblings=partial(_sibling, context, tool, server, tool.name.removesuffix(mcp_tool.name)),
    )


def _by_name(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    """The runner imports the function by name, before or after we have wrapped the original."""
    import agents.tool

    return getattr(agents.tool, _INVOKE)(*args, **kwargs)


ADAPTER = Adapter(
    "openai-agents",
    ("openai-agents",),
    lambda _: (
        Hook("agents.tool", _INVOKE, async_hook(_describe)),
        Hook("agents.tool", "maybe_invoke_function_tool_failure_error_function", _note_error),
        Hook("agents.run_internal.tool_execution", _INVOKE, _by_name),
    ),
    tested_with="openai-agents 0.28",
)

"""Google ADK: the tools of an agent, of a live session and of a workflow's tool node."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from opentelemetry import trace

from otel_effects.core.evidence import Transport
from otel_effects.instrumentation import patching
from otel_effects.instrumentation.adapters.made_up_ids import lasting, note_made_up
from otel_effects.instrumentation.adapters.mcp.compat import is_read_only
from otel_effects.instrumentation.adapters.shared import (
    by_position,
    class_defining,
    is_described,
    unread_stream,
)
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.siblings import CALL_ID, refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.execution.layer import Failure
from otel_effects.runtime.transcript import Message, turn_of
from otel_effects.telemetry.diagnostics import contained

# With these the model only steers the run, as it does with a handoff or a final answer elsewhere.
STEERING = frozenset({"transfer_to_agent", "set_model_response", "exit_loop", "finish_task"})
# How ADK's own answer begins when it has not called the function.
_NOT_CALLED = "Invoking `", "This tool call "


def context_of(session: Any) -> dict[str, object]:
    return {**session.state, "user_id": session.user_id}


async def _hook_the_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Each of ADK's paths asks the plugins first, and then calls the tool's own `run_async`."""
    with contained("hooking a tool of Google ADK"):
        patching.wrap(class_defining(kwargs["tool"], "run_async"), "run_async", _RUN)
    return await wrapped(*args, **kwargs)


async def _note_made_up_id(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """An `AgentTool` makes such a session for each of its calls."""
    session = await wrapped(*args, **kwargs)
    with contained("reading a conversation id"):
        if not kwargs.get("session_id"):
            note_made_up(session.id)
    return session


def _is_paused(context: Any) -> bool:
    """A tool asks for approval or for credentials by leaving a request and returning."""
    requests = "requested_tool_confirmations", "requested_auth_configs"
    return any(context.function_call_id in getattr(context.actions, kind, ()) for kind in requests)


def _is_error(tool: Any, result: object) -> bool:
    if not isinstance(result, dict):
        return False
    if hasattr(tool, "_mcp_tool"):
        return "error" in result or result.get("isError") is True
    return isinstance(error := result.get("error"), str) and error.startswith(_NOT_CALLED)


def _failure(tool: Any, context: Any, result: object) -> Failure | None:
    return Failure(Transport.PAUSED) if _is_paused(context) else unread_stream(tool.name, result)


def _transcript(events: Iterable[Any]) -> Iterator[Message]:
    for event in events:
        parts = (event.content and event.content.parts) or ()
        text = "".join(part.text for part in parts if part.text and not part.thought)
        if event.get_function_calls() or event.get_function_responses():
            yield Message("step")
        elif text:
            yield Message("user" if event.author == "user" else "answer", text)


def _sibling(invocation: Any, tools: Iterable[Any], name: str) -> Sibling | None:
    from google.adk.tools.tool_context import ToolContext

    tool = next((tool for tool in tools if tool.name == name), None)
    connections = getattr(tool, "_mcp_session_manager", None)
    # An MCP toolset that has been closed would connect again if it were called.
    if tool is None or (connections and not connections._sessions):
        return None

    async def call(arguments: Mapping[str, Any]) -> Any:
        context = ToolContext(invocation, function_call_id=CALL_ID)
        if await tool.check_require_confirmation(dict(arguments), context) is True:
            refuse_unapproved(name)
        result = await tool.run_async(args=dict(arguments), tool_context=context)
        if _is_paused(context):
            refuse_unapproved(name)
        if _is_error(tool, result) and "error" in result:
            raise RuntimeError(result["error"])
        return result

    return Sibling(call, needs_loop=connections is not None)


def _describe(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall | None:
    from google.adk.tools.function_tool import FunctionTool

    # A tool of the user's own class may take these by position.
    given = by_position(("args", "tool_context"), args) | kwargs
    arguments, context = given["args"], given["tool_context"]
    invocation = getattr(context, "_invocation_context", None)
    if invocation is None or tool.name in STEERING:  # With no invocation, no agent is calling.
        return None
    if is_described(ADAPTER.name, tool.name, context.function_call_id):
        return None
    mcp_tool = getattr(tool, "_mcp_tool", None)
    runs_function = class_defining(tool, "run_async") is FunctionTool
    tools = getattr(invocation, "canonical_tools_cache", None) or ()

    def proceed(filled: Mapping[str, Any]) -> Any:
        if not filled:
            return wrapped(*args, **kwargs)
        return wrapped(**{**given, "args": {**arguments, **filled}})

    return ToolCall(
        framework=ADAPTER.name,
        name=tool.name,
        arguments=arguments,
        proceed=proceed,
        refuse=lambda refusal: json.loads(str(refusal)),
        is_error=partial(_is_error, tool),
        _failure=partial(_failure, tool, context),
        call_id=context.function_call_id,
        conversation_id=lasting(invocation.session.id),
        _read_turn=lambda: turn_of(_transcript(invocation.session.events)),
        schema=_schema(tool),
        read_only=is_read_only(getattr(mcp_tool, "annotations", None)),
        context=context_of(invocation.session),
        agent_tools=[other.name for other in tools],
        span=_own_span(tool.name),
        function=patching.wrap_tool_function(tool, "func") if runs_function else None,
        forwards_to=(mcp_tool or tool).name,
        _siblings=partial(_sibling, invocation, tools),
    )


def _own_span(name: str) -> trace.Span | None:
    """ADK gives its span the attributes of a tool's only when the call has ended."""
    span = trace.get_current_span()
    scope = getattr(getattr(span, "instrumentation_scope", None), "name", None)
    is_own = scope == "gcp.vertex.agent" and getattr(span, "name", "") == f"execute_tool {name}"
    return span if is_own else None


def _schema(tool: Any) -> Any:
    """A workflow may run a function that cannot be declared to a model."""
    with contained("reading a tool's schema"):
        declaration = tool._get_declaration()
        if schema := getattr(declaration, "parameters_json_schema", None):
            return schema
        parameters = getattr(declaration, "parameters", None)  # Gemini's own form of a schema.
        return parameters and parameters.model_dump(mode="json", exclude_none=True)
    return None


_RUN = async_hook(_describe)

ADAPTER = Adapter(
    "google-adk",
    ("google-adk",),
    lambda _: (
        Hook("google.adk.tools.function_tool", "FunctionTool.run_async", _RUN),
        Hook(
            "google.adk.plugins.plugin_manager",
            "PluginManager.run_before_tool_callback",
            _hook_the_tool,
        ),
        Hook(
            "google.adk.sessions.in_memory_session_service",
            "InMemorySessionService.create_session",
            _note_made_up_id,
        ),
    ),
    tested_with="google-adk 2.17",
)

"""Microsoft Agent Framework: function tools, and the MCP tools and agents that it makes into them.

The hook is inside the framework's span, after its middleware and its validation.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

from otel_effects.instrumentation.adapters.made_up_ids import lasting, note_made_up
from otel_effects.instrumentation.adapters.shared import (
    calling_agent,
    calling_as,
    closure_cell,
    unread_stream,
)
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.telemetry.diagnostics import contained


class CallRefused(Exception):
    """Carries a refusal past the tool's result parser, which is written for the tool's results."""


def _refuse(refusal: Refused) -> NoReturn:
    raise CallRefused(str(refusal))


async def _answer_refusal(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """As a result: the model would read an error as "Function failed", and three end the run."""
    from agent_framework import Content

    try:
        return await wrapped(*args, **kwargs)
    except CallRefused as refusal:
        return str(refusal) if kwargs.get("skip_parsing") else [Content.from_text(str(refusal))]


async def _note_agent(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    known: dict[str, Any] = {}
    with contained("reading a call of Agent Framework"):
        content = args[0] if args else kwargs["function_call_content"]
        known = {
            "call_id": (content.function_call or content).call_id,  # An approval holds its call.
            "session": kwargs.get("invocation_session"),
            "runtime": kwargs.get("custom_args") or {},
            "tools": kwargs["tool_map"],
        }
    with calling_as(ADAPTER.name, None, **known):
        return await wrapped(*args, **kwargs)


def _note_made_up_id(wrapped: Any, session: Any, args: Any, kwargs: Any) -> None:
    wrapped(*args, **kwargs)
    with contained("reading a conversation id"):
        if not (args or kwargs.get("session_id")):
            note_made_up(session.session_id)


def _server_name(tool: Any) -> str | None:
    name: str | None = (tool.additional_properties or {}).get("_mcp_remote_name")
    return name


def _text_of(result: Any) -> Any:
    """An MCP tool gives a list of contents. Anything but text in it is left as it is."""
    is_text = isinstance(result, list) and all(getattr(c, "type", 0) == "text" for c in result)
    return "\n".join(content.text for content in result) if is_text else result


def _sibling(known: Mapping[str, Any], name: str) -> Sibling | None:
    from agent_framework import FunctionInvocationContext

    tool = known["tools"].get(name)
    if tool is None or tool.func is None:
        return None
    server = closure_cell(tool.func, "mcp_tool") if _server_name(tool) else None
    if server and not server.cell_contents.is_connected:
        return None

    def call(arguments: Mapping[str, Any]) -> Any:
        """Calling the tool itself would count towards its `max_invocations`."""
        if tool.approval_mode == "always_require":
            refuse_unapproved(name)
        given = tool._prepare_arguments(arguments)
        if parameter := tool._context_parameter_name:
            session, runtime = known["session"], dict(known["runtime"])
            context = FunctionInvocationContext(tool, dict(given), session=session, kwargs=runtime)
            given[parameter] = context
        return tool.func(*([] if tool._instance is None else [tool._instance]), **given)

    return Sibling(call, needs_loop=server is not None)


def _describe(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall:
    (given,) = args
    agent, server_name = calling_agent(ADAPTER.name), _server_name(tool)
    known = agent.kwargs if agent else {}
    return ToolCall(
        framework=ADAPTER.name,
        name=tool.name,
        arguments={key: given[key] for key in given if key != tool._context_parameter_name},
        proceed=lambda filled: wrapped({**given, **filled}),
        refuse=_refuse,
        _failure=partial(unread_stream, tool.name),
        _result_form=lambda: ResultForm(ADAPTER.name, Any, _text_of),
        call_id=known.get("call_id"),
        conversation_id=lasting(getattr(known.get("session"), "session_id", None)),
        schema=tool.parameters(),
        context=known.get("runtime"),
        agent_tools=known.get("tools", ()),
        function=None if server_name else wrap_tool_function(tool, "func"),
        forwards_to=server_name or tool.name,
        _siblings=partial(_sibling, known) if known else None,
    )


_TOOLS = "agent_framework._tools"

ADAPTER = Adapter(
    "agent-framework",
    ("agent-framework-core",),
    lambda _: (
        Hook(_TOOLS, "FunctionTool._invoke_function", async_hook(_describe)),
        Hook(_TOOLS, "FunctionTool.invoke", _answer_refusal),
        Hook(_TOOLS, "_auto_invoke_function", _note_agent),
        Hook("agent_framework._sessions", "AgentSession.__init__", _note_made_up_id),
    ),
    tested_with="agent-framework-core 1.26",
)

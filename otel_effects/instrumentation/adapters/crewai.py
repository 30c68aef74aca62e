"""CrewAI, with native tool calling and with text. It knows neither a call id nor a conversation.

It calls a tool again at once after any exception, so a refusal must be returned and not raised.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

from otel_effects.instrumentation.api import async_hook, sync_hook
from otel_effects.instrumentation.hooks import Adapter, Hook, module_exists
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import (
    AgentContext,
    agent_around,
    noting_agent,
    noting_agent_async,
)
from otel_effects.instrumentation.tool_call import Sibling, ToolCall


@lru_cache(maxsize=1000)
def _schema(model: Any) -> Mapping[str, Any]:
    return {"properties": {name: {} for name in getattr(model, "model_fields", ())}}


def _call(tool: Any, function: Any, arguments: Any, proceed: Callable[..., Any]) -> ToolCall:
    from crewai.utilities.string_utils import sanitize_tool_name

    agent = agent_around(ADAPTER.name)
    return ToolCall(
        framework="crewai",
        name=sanitize_tool_name(tool.name),  # As the model sees it.
        arguments=arguments,
        # Arguments are filled in at the wrapped function, unless it cannot be wrapped.
        proceed=proceed,
        refuse=str,
        schema=_schema(tool.args_schema),
        function=function,
        forwards_to=_server_name(_original(tool)),
        _siblings=partial(_sibling, agent, tool) if agent else None,
    )


def _original(tool: Any) -> Any:
    return getattr(tool, "_original_tool", None) or tool


def _sibling(agent: AgentContext, caller: Any, name: str) -> Sibling | None:
    from crewai.utilities.string_utils import sanitize_tool_name

    holder = agent.instance
    held = getattr(holder, "original_tools", None) or getattr(holder, "tools", None) or ()
    tools = [_original(tool) for tool in agent.kwargs.get("original_tools", held)]
    named = [tool for tool in tools if sanitize_tool_name(tool.name) == name]
    # One of the agent's tools may itself be calling a tool, which is then not the agent's.
    is_the_agents = any(tool is _original(caller) for tool in tools)
    return Sibling(partial(_run_bare, named[0])) if is_the_agents and len(named) == 1 else None


def _run_bare(tool: Any, arguments: Mapping[str, Any]) -> Any:
    """`run` would count the call towards the tool's `max_usage_count`."""
    result = tool._run(**tool._validate_kwargs(dict(arguments)))
    if type(result).__name__ == "ToolFailure":
        raise RuntimeError(result.message)
    return result


def _server_name(tool: Any) -> str:
    """CrewAI puts the server's name in front of the name of an MCP tool."""
    return str(getattr(tool, "original_tool_name", tool.name))


def _function_of(tool: Any, method: str) -> Any:
    from crewai.tools.base_tool import Tool

    if isinstance(tool, Tool):
        return wrap_tool_function(tool, "func")
    return wrap_tool_function(
        next(base for base in type(tool).__mro__ if method in vars(base)), method
    )


def _describe_native(method: str, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall:
    function = _function_of(tool, method)
    return _call(tool, function, kwargs, lambda filled: wrapped(*args, **{**kwargs, **filled}))


def _describe_text(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall:
    from crewai.tools.base_tool import Tool

    given = args[0] if args else kwargs["input"]
    # For a `@tool`, our `func` is a bound method that calls the user's function.
    original = getattr(tool, "_original_tool", None)
    function = wrap_tool_function(
        original if getattr(type(original), "_run", None) is Tool._run else tool, "func"
    )
    arguments = given if isinstance(given, dict) else {}

    def proceed(filled: Mapping[str, Any]) -> Any:
        """CrewAI passes both the input and the keywords to the function, so no name is in both."""
        listed = _schema(tool.args_schema)["properties"] if arguments else ()
        replaced = {name: filled[name] for name in filled if name in listed}
        keywords = kwargs | {name: filled[name] for name in filled if name not in listed}
        keywords.pop("input", None)
        return wrapped(arguments | replaced if replaced else given, *args[1:], **keywords)

    return _call(tool, function, arguments, proceed)


_RUN = sync_hook(partial(_describe_native, "_run"))
_ARUN = async_hook(partial(_describe_native, "_arun"))


def _agent_hooks() -> list[Hook]:
    """Hooks for the methods that run an agent's tool, and so know the agent's other tools."""
    note, note_async = noting_agent("crewai"), noting_agent_async("crewai")
    places = (
        ("crewai.agents.agent_executor", "AgentExecutor._execute_single_native_tool_call", note),
        ("crewai.agents.step_executor", "execute_single_native_tool_call", note),
        ("crewai.tools.tool_usage", "ToolUsage.use", note),
        ("crewai.tools.tool_usage", "ToolUsage.ause", note_async),
    )
    return [Hook(*place, for_probes=True) for place in places if module_exists(place[0])]


ADAPTER = Adapter(
    "crewai",
    ("crewai",),
    lambda _: (
        Hook("crewai.tools.base_tool", "BaseTool.run", _RUN),
        Hook("crewai.tools.base_tool", "BaseTool.arun", _ARUN),
        Hook("crewai.tools.base_tool", "Tool.run", _RUN),
        Hook("crewai.tools.base_tool", "Tool.arun", _ARUN),
        Hook(
            "crewai.tools.structured_tool", "CrewStructuredTool.invoke", sync_hook(_describe_text)
        ),
        Hook(
            "crewai.tools.structured_tool", "CrewStructuredTool.ainvoke", async_hook(_describe_text)
        ),
        *_agent_hooks(),
    ),
    tested_with="crewai 1.15",
)

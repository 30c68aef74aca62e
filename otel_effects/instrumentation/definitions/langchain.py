"""The tools in each request that LangChain makes of a chat model.

`bind_tools` is too early: the caller is not known yet, and LangGraph checks what was bound against
the agent's tools. At a request the tools are already in the provider's form.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from otel_effects.instrumentation.definitions import provider_forms
from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition

_REQUESTS = (
    "invoke",
    "ainvoke",
    "stream",
    "astream",
    "_chat_model_stream_v3",
    "_achat_model_stream_v3",
)
_ONLY_WITH_TOOLS = "tools", "tool_choice", "parallel_tool_calls"
_MAX_NAMES = 10_000
# The names of the tools that can run. The schema of a structured answer is bound as a tool too,
# and no mandate applies to it.
_runnable: set[str] = set()


def _note_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with SHOWING:
        tool = args[0] if args else kwargs["tool"]
        if _can_run(tool) and len(_runnable) < _MAX_NAMES:
            _runnable.add(tool.name)
    return wrapped(*args, **kwargs)


def _can_run(tool: Any) -> bool:
    return bool(getattr(tool, "func", True) or getattr(tool, "coroutine", None))


def _request(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with SHOWING:
        if kwargs.get("tools"):
            kwargs = _limited(kwargs, args[1] if len(args) > 1 else kwargs.get("config"))
    return wrapped(*args, **kwargs)


def _limited(options: Mapping[str, Any], config: Any) -> dict[str, Any]:
    from langchain_core.runnables import ensure_config

    context = ensure_config(config).get("configurable")
    known = {"context": context, "conversation_id": context.get("thread_id")} if context else {}
    caller = principal(framework="langchain", **known)
    limit = partial(shown, options["tools"], caller, _read, _copy)
    tools, choice = limit(), options.get("tool_choice")
    left_out = _names(options["tools"]) - _names(tools)
    if provider_forms.needs_one_of(choice, left_out, none_left=not tools):
        tools = limit(keep_all=True)
    if tools:
        return {**options, "tools": tools}
    # Providers reject an empty list.
    return {name: value for name, value in options.items() if name not in _ONLY_WITH_TOOLS}


def _names(tools: list[Any]) -> set[str]:
    return {listed.name for listed in map(_read, tools) if listed}


def _read(tool: Any) -> Listed | None:
    listed = provider_forms.read(_as_dict(tool))
    return listed and listed._replace(mandated=listed.name in _runnable)


def _copy(tool: Any, definition: Definition) -> Any:
    if isinstance(tool, Mapping):
        return provider_forms.copy(tool, definition)
    update = {"description": definition.description, "args_schema": definition.schema}
    return tool.model_copy(update=update)


def _as_dict(tool: Any) -> Any:
    """Some models bind the tools as they are, and convert them later."""
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_tool

    return convert_to_openai_tool(tool) if isinstance(tool, BaseTool) else tool


ADAPTER = Adapter(
    "langchain definitions",
    ("langchain-core",),
    lambda _: (
        Hook(
            "langchain_core.utils.function_calling", "_format_tool_to_openai_function", _note_tool
        ),
        *(
            Hook("langchain_core.language_models.chat_models", f"BaseChatModel.{name}", _request)
            for name in _REQUESTS
        ),
        *routing_hooks("langchain.mcp.adapter", "MCPAdapter.list_tools"),
    ),
    tested_with="langchain-core 1.9",
    shows_limits=True,
)

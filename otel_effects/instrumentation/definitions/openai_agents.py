"""The tools in each request that the OpenAI Agents SDK makes of a model.

The runner uses one list for the request and for the calls that come back. So the turn's hook only
notes the caller, and the list is changed in the model's own methods.
"""

import copy
import inspect
from contextvars import ContextVar
from functools import partial
from typing import Any

from otel_effects.instrumentation import patching
from otel_effects.instrumentation.adapters.shared import class_defining
from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition
from otel_effects.policy.mandates import Principal

_RUN_LOOP = "agents.run_internal.run_loop"
# The SDK rejects a request that has one of these and none of the tools that it works on.
_NEED_OTHER_TOOLS = "ToolSearchTool", "ProgrammaticToolCallingTool"
_caller = ContextVar[Principal | None]("otel_effects_agents_caller", default=None)


async def _take_turn(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    caller = None
    with SHOWING:
        given = inspect.signature(wrapped).bind(*args, **kwargs).arguments
        caller = principal(
            framework="openai-agents",
            context=given["context_wrapper"].context,
            conversation_id=given["run_config"].group_id,
        )
    token = _caller.set(caller)
    try:
        return await wrapped(*args, **kwargs)
    finally:
        _caller.reset(token)


def _get_model(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    model = wrapped(*args, **kwargs)
    with SHOWING:
        for method in ("get_response", "stream_response"):
            patching.wrap(class_defining(model, method), method, _request)
    return model


def _request(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The runner passes the arguments by name, or for a stream in the order of `Model`."""
    with SHOWING:
        if "tools" in kwargs:
            kwargs = {**kwargs, "tools": _limited(kwargs["tools"], kwargs.get("model_settings"))}
        else:
            args = (*args[:3], _limited(args[3], args[2]), *args[4:])
    return wrapped(*args, **kwargs)


def _limited(tools: list[Any], settings: Any) -> list[Any]:
    limit = partial(shown, tools, _caller.get(), _read, _copy)
    kept = limit()
    left_out = {tool.name for tool in tools} - {tool.name for tool in kept}
    choice = getattr(settings, "tool_choice", None)
    forced = any(choice == name for name in left_out) or (choice == "required" and not kept)
    needed = any(type(tool).__name__ in _NEED_OTHER_TOOLS for tool in tools)
    return limit(keep_all=True) if forced or needed else kept


def _read(tool: Any) -> Listed | None:
    from agents import FunctionTool

    if not isinstance(tool, FunctionTool):
        return None
    return Listed(tool.name, tool.description, tool.params_json_schema)


def _copy(tool: Any, definition: Definition) -> Any:
    limited = copy.copy(tool)
    limited.description, limited.params_json_schema = definition
    return limited


ADAPTER = Adapter(
    "openai-agents definitions",
    ("openai-agents",),
    lambda _: (
        Hook(_RUN_LOOP, "get_new_response", _take_turn),
        Hook(_RUN_LOOP, "run_single_turn_streamed", _take_turn),
        Hook(_RUN_LOOP, "get_model", _get_model),
        *routing_hooks("agents.mcp.util", "MCPUtil.get_function_tools"),
        *routing_hooks("agents.mcp.server", "_MCPServerWithClientSession._list_tools"),
    ),
    tested_with="openai-agents 0.28",
    shows_limits=True,
)

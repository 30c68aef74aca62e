"""Lets a probe call another tool of the LangGraph `ToolNode` that is making a call."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from otel_effects.instrumentation.adapters.mcp.compat import is_langchain_mcp
from otel_effects.instrumentation.hooks import Hook, module_exists
from otel_effects.instrumentation.siblings import (
    CALL_ID,
    AgentContext,
    agent_around,
    noting_agent,
    noting_agent_async,
)
from otel_effects.instrumentation.tool_call import FindSibling, Sibling

_FRAMEWORK = "langchain"
_TOOL_NODE = "langgraph.prebuilt.tool_node"
_RUNTIME = "__pregel_runtime"


def hooks() -> list[Hook]:
    """These methods get the request as middleware has left it, with the tool that will run."""
    note, note_async = noting_agent(_FRAMEWORK), noting_agent_async(_FRAMEWORK)
    found = [
        Hook(_TOOL_NODE, "ToolNode._execute_tool_sync", note, for_probes=True),
        Hook(_TOOL_NODE, "ToolNode._execute_tool_async", note_async, for_probes=True),
    ]
    return found if module_exists(_TOOL_NODE) else []


def of(tool: Any, config: Mapping[str, Any]) -> FindSibling | None:
    agent = agent_around(_FRAMEWORK)
    return partial(_sibling, agent, tool, config) if agent else None


def _sibling(
    agent: AgentContext, caller: Any, config: Mapping[str, Any], name: str
) -> Sibling | None:
    """A tool that middleware has put in place of the node's, or that another tool calls, has no
    siblings, because it may use another account than the node's tools do."""
    tools = agent.instance.tools_by_name
    is_the_nodes = caller is agent.args[0].tool is tools.get(caller.name)
    if not is_the_nodes or (tool := tools.get(name)) is None:
        return None
    # LangChain's own client is shared between calls, and belongs to one loop.
    is_mcp = is_langchain_mcp(getattr(tool, "coroutine", None))
    return Sibling(partial(_run_bare, agent, tool, config), is_mcp, agent.loop)


def _run_bare(
    agent: AgentContext, tool: Any, config: Mapping[str, Any], arguments: Mapping[str, Any]
) -> Any:
    """Call the tool's `_run` or `_arun`. Its `run` would fire the callbacks, and may turn an
    exception into text."""
    from langchain_core.callbacks import AsyncCallbackManagerForToolRun, CallbackManagerForToolRun
    from langchain_core.tools.base import _get_runnable_config_param

    quiet = _quiet(config)
    request = agent.args[0]
    runtime = replace(request.runtime, config=quiet, stream_writer=_discard, tool_call_id=CALL_ID)
    call = {"name": tool.name, "args": dict(arguments), "id": CALL_ID}
    injected = agent.instance._inject_tool_args(call, runtime)["args"]
    args, kwargs = tool._to_args_and_kwargs(injected, CALL_ID)
    is_async = _is_async(tool, prefer=agent.loop is not None)
    method = tool._arun if is_async else tool._run
    if "run_manager" in inspect.signature(method).parameters:
        manager = AsyncCallbackManagerForToolRun if is_async else CallbackManagerForToolRun
        kwargs["run_manager"] = manager.get_noop_manager()
    if parameter := _get_runnable_config_param(method):
        kwargs[parameter] = quiet
    return (_arun if is_async else _run)(partial(method, *args, **kwargs), quiet)


def _run(method: Any, config: Any) -> Any:
    from langchain_core.runnables.config import var_child_runnable_config

    var_child_runnable_config.set(config)  # A probe has a context of its own, so this ends with it.
    return method()


async def _arun(method: Any, config: Any) -> Any:
    return await _run(method, config)


def _is_async(tool: Any, *, prefer: bool) -> bool:
    if hasattr(tool, "coroutine"):
        return bool(tool.coroutine and (prefer or not tool.func))
    return prefer and type(tool)._arun.__module__ != "langchain_core.tools.base"


def _quiet(config: Mapping[str, Any]) -> Any:
    """The caller's settings, with no way to reach its callbacks, stream, state or interrupts."""
    given = config.get("configurable") or {}
    own = {name: value for name, value in given.items() if not name.startswith("__pregel_")}
    if runtime := given.get(_RUNTIME):
        own[_RUNTIME] = runtime.override(stream_writer=_discard)
    return {"configurable": own, "metadata": dict(config.get("metadata") or {})}


def _discard(_: object) -> None:
    return None

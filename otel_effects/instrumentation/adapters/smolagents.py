"""smolagents, with tool calling and with code. It knows neither a call id nor a conversation."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial, wraps
from typing import Any

from otel_effects.instrumentation.adapters.shared import (
    by_position,
    calling_agent,
    class_defining,
    closure_cell,
    is_described,
    rejects_arguments,
    unread_stream,
    wrap_cell,
)
from otel_effects.instrumentation.api import sync_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import noting_agent
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.blocks import current_run
from otel_effects.runtime.errors import Refused

FINAL_ANSWER = "final_answer"  # With this tool the model only ends the run.
_SANITIZE = "sanitize_inputs_outputs"


def _keep_context(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The model's code runs on a new thread, which would know neither the run nor the trace."""
    with_timeout = wrapped(*args, **kwargs)

    def decorator(function: Callable[..., Any]) -> Any:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            current_run()  # This puts a generator's run in the context that is copied.
            return with_timeout(partial(copy_context().run, function))(*args, **kwargs)

        return call

    return decorator


def _function_of(tool: Any) -> Any:
    if "forward" in vars(tool):
        return wrap_tool_function(tool, "forward")
    if cell := closure_cell(tool.forward, "tool_function"):  # As `@tool` holds it.
        return wrap_cell(cell)
    return wrap_tool_function(class_defining(tool, "forward"), "forward")


def _sibling(tools: Mapping[str, Any], name: str) -> Sibling | None:
    from smolagents.tools import Tool

    tool: Any = tools.get(name)
    return Sibling(lambda arguments: tool(**arguments)) if isinstance(tool, Tool) else None


def _value_of(result: object) -> object:
    """In tool calling, whatever a tool of type `string` returns is wrapped as text."""
    from smolagents.agent_types import AgentText

    return result.to_raw() if isinstance(result, AgentText) else result


def _describe(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall | None:
    if tool.name == FINAL_ANSWER or is_described(ADAPTER.name, tool.name):
        return None
    given, named = args, {key: value for key, value in kwargs.items() if key != _SANITIZE}
    # smolagents takes one dict for the named arguments, if all its keys are the tool's inputs.
    is_one_dict = len(args) == 1 and not named and isinstance(args[0], dict)
    if is_one_dict and args[0].keys() <= tool.inputs.keys():
        given, named = (), args[0]
    function = _function_of(tool)
    receiver = [tool] if getattr(tool.forward, "__func__", None) is function else []
    if rejects_arguments(function, (*receiver, *given), named):
        return None
    in_order = [name for name in inspect.signature(tool.forward).parameters if name in tool.inputs]
    arguments = by_position(in_order or tool.inputs, given) | named
    is_tool_calling = kwargs.get(_SANITIZE, False)

    def proceed(filled: Mapping[str, Any]) -> Any:
        if not filled:
            return wrapped(*args, **kwargs)
        return wrapped(**{**arguments, **filled, _SANITIZE: is_tool_calling})

    def refuse(refusal: Refused) -> str:
        """Code could ignore a result. An error in tool calling would ask the model to try again."""
        if is_tool_calling:
            return str(refusal)
        raise refusal

    agent = calling_agent(ADAPTER.name)
    holder = agent and agent.instance  # An agent, or the executor of its code.
    tools = getattr(holder, "tools", None) or getattr(holder, "static_tools", None)
    return ToolCall(
        framework=ADAPTER.name,
        name=tool.name,
        arguments=arguments,
        proceed=proceed,
        refuse=refuse,
        _failure=lambda result: unread_stream(tool.name, _value_of(result)),
        schema={"properties": tool.inputs},
        function=function,
        forwards_to=tool.name,
        _siblings=partial(_sibling, tools) if tools else None,
    )


_NOTE, _EXECUTOR = noting_agent("smolagents"), "smolagents.local_python_executor"

ADAPTER = Adapter(
    "smolagents",
    ("smolagents",),
    lambda _: (
        Hook("smolagents.tools", "Tool.__call__", sync_hook(_describe)),
        Hook("smolagents.agents", "ToolCallingAgent.execute_tool_call", _NOTE, for_probes=True),
        Hook(_EXECUTOR, "LocalPythonExecutor.__call__", _NOTE, for_probes=True),
        Hook(_EXECUTOR, "timeout", _keep_context),
    ),
    tested_with="smolagents 1.26",
)

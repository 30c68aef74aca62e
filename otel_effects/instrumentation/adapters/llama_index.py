"""LlamaIndex: a `FunctionTool` wherever it is called, and any other tool that an agent calls."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from otel_effects.instrumentation import patching
from otel_effects.instrumentation.adapters.made_up_ids import lasting, note_made_up
from otel_effects.instrumentation.adapters.shared import (
    by_position,
    calling_agent,
    calling_as,
    class_defining,
    closure_cell,
    is_described,
    rejects_arguments,
    unread_stream,
    wrap_cell,
)
from otel_effects.instrumentation.api import async_hook, sync_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.siblings import refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.telemetry.diagnostics import contained

HANDOFF = "handoff"  # With this tool the model only steers the run.


async def _note_agent(wrapped: Any, workflow: Any, args: Any, kwargs: Any) -> Any:
    known: dict[str, Any] = {}
    with contained("reading a LlamaIndex agent"):
        context, tool, _ = args
        patching.wrap(class_defining(tool, "acall"), "acall", _ACALL)
        read = partial(context.store.get, default=None)
        agent = getattr(workflow, "agents", {}).get(await read("current_agent_name"), workflow)
        known = {
            "context": context,
            "tools": agent.tools or (),
            "state": await read("state"),
            "session_id": getattr(await read("memory"), "session_id", None),
        }
    with calling_as(ADAPTER.name, workflow, **known):
        return await wrapped(*args, **kwargs)


def _note_made_up_id(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    memory = wrapped(*args, **kwargs)
    with contained("reading a conversation id"):
        if not any([*args[:1], kwargs.get("session_id")]):
            note_made_up(memory.session_id)
    return memory


def _function_of(tool: Any, method: str) -> Any:
    """A sync function is called through a closure when the call is async, and the reverse."""
    from llama_index.core.tools import FunctionTool

    if class_defining(tool, method) is not FunctionTool:
        return None
    attribute = "_fn" if method == "call" else "_async_fn"
    held = getattr(tool, attribute)
    if getattr(held, "__module__", None) == FunctionTool.__module__:
        return wrap_cell(closure_cell(held, "fn") or closure_cell(held, "func_async"))
    return patching.wrap_tool_function(tool, attribute)


@lru_cache(maxsize=1000)
def _schema(model: Any) -> Mapping[str, Any]:
    return {"properties": {name: {} for name in getattr(model, "model_fields", ())}}


def _sibling(context: Any, tools: Iterable[Any], name: str) -> Sibling | None:
    from llama_index.core.tools import FunctionTool, adapt_to_async_tool

    tool = next((tool for tool in tools if tool.metadata.name == name), None)

    async def call(arguments: Mapping[str, Any]) -> Any:
        if not isinstance(tool, FunctionTool):
            return await adapt_to_async_tool(tool).acall(**arguments)
        given = {**tool._field_defaults, **tool.partial_params, **arguments}
        if tool.ctx_param_name:
            given[tool.ctx_param_name] = _ProbeContext(context, name)
        return await tool.async_fn(**given)  # `acall` would fire the tool's callback.

    return Sibling(call) if tool else None


class _ProbeContext:
    """The run's context, through which a probe can neither ask a person nor send an event."""

    def __init__(self, context: Any, tool: str) -> None:
        self._context, self._tool = context, tool

    def __getattr__(self, name: str) -> Any:
        if name == "wait_for_event":
            refuse_unapproved(self._tool)
        if name in ("write_event_to_stream", "send_event"):
            return lambda *_, **__: None
        return getattr(self._context, name)


def _describe(method: str, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall | None:
    from llama_index.core.tools import ToolOutput

    name = tool.metadata.name
    if name in (None, HANDOFF) or is_described(ADAPTER.name, name):
        return None
    function, schema = _function_of(tool, method), _schema(tool.metadata.fn_schema)
    if rejects_arguments(function, args, {**getattr(tool, "partial_params", {}), **kwargs}):
        return None
    positional = by_position(schema["properties"], args)
    arguments = {**positional, **kwargs}
    arguments.pop(getattr(tool, "ctx_param_name", None), None)

    def proceed(filled: Mapping[str, Any]) -> Any:
        moved = [filled.get(key, value) for key, value in positional.items()]
        named = {key: value for key, value in filled.items() if key not in positional}
        return wrapped(*moved, **{**kwargs, **named})

    def output(value: object, is_error: bool = False) -> Any:
        raw = {"raw_input": arguments, "raw_output": value}
        return ToolOutput(tool_name=name, content=str(value), is_error=is_error, **raw)

    agent = calling_agent(ADAPTER.name)
    known = agent.kwargs if agent else {}
    tools = known.get("tools", ())
    return ToolCall(
        framework=ADAPTER.name,
        name=name,
        arguments=arguments,
        proceed=proceed,
        refuse=lambda refusal: output(str(refusal), is_error=True),
        is_error=lambda result: isinstance(result, ToolOutput) and result.is_error,
        _failure=lambda got: unread_stream(
            name, got.raw_output if isinstance(got, ToolOutput) else got
        ),
        _result_form=lambda: ResultForm(ADAPTER.name, Any, attrgetter("content"), output),
        conversation_id=lasting(known.get("session_id")),
        schema=schema,
        context=known.get("state"),
        agent_tools=[other.metadata.name for other in tools],
        function=function,
        forwards_to=name,
        _siblings=partial(_sibling, known["context"], tools) if tools else None,
    )


_CALL = sync_hook(partial(_describe, "call"))
_ACALL = async_hook(partial(_describe, "acall"))
_TOOLS, _AGENTS = "llama_index.core.tools.function_tool", "llama_index.core.agent.workflow"


def _hooks(version: str) -> Iterator[Hook]:
    """An older release, which many applications use only for retrieval, has other agents."""
    yield Hook(_TOOLS, "FunctionTool.call", _CALL)
    yield Hook(_TOOLS, "FunctionTool.acall", _ACALL)
    if not version.startswith(("0.10.", "0.11.", "0.12.")):
        yield Hook(f"{_AGENTS}.base_agent", "BaseWorkflowAgent._call_tool", _note_agent)
        yield Hook(f"{_AGENTS}.multi_agent_workflow", "AgentWorkflow._call_tool", _note_agent)
        yield Hook("llama_index.core.memory.memory", "Memory.from_defaults", _note_made_up_id)


ADAPTER = Adapter("llama-index", ("llama-index-core",), _hooks, tested_with="llama-index-core 0.14")

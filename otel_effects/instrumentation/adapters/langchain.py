"""LangChain and LangGraph.

`run` knows the call and its thread. The class's `_run` comes after validation, inside the tool
span, and on the thread that does the work. So the first takes notes and the second intercepts.
"""

import asyncio
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any, get_origin

from otel_effects.core.interruptions import reraise_interruption
from otel_effects.instrumentation import hooks, patching
from otel_effects.instrumentation.adapters import langchain_siblings
from otel_effects.instrumentation.adapters.mcp.compat import is_langchain_mcp, is_read_only
from otel_effects.instrumentation.api import async_hook, sync_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.tool_call import ToolCall
from otel_effects.runtime.context import CALL, CallContext
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.results import ResultForm, return_annotation
from otel_effects.runtime.transcript import langgraph_turn
from otel_effects.telemetry.diagnostics import contained


class _Notes(CallContext):
    """What `run` passes on to `_run`."""

    taken = False
    cancelled = False  # A sync body's thread cannot tell by itself that it has been abandoned.

    def __init__(self, tool: Any = None, call_id: str | None = None, config: Any = None) -> None:
        self.tool, self.call_id, self.config = tool, call_id, config or {}
        self.outer = CALL.get()
        self.inherit(self.outer)


def _notes(tool: Any, kwargs: Any) -> _Notes:
    try:
        _hook_class(type(tool))
    except Exception as error:  # noqa: BLE001  A framework can change in any way.
        reraise_interruption(error)
        hooks.current.report_misfit(ADAPTER, "has a tool with no `_run` to hook", error)
    return _Notes(tool, kwargs.get("tool_call_id"), kwargs.get("config"))


def _run(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    notes = _notes(tool, kwargs)
    try:
        CALL.set(notes)
        return wrapped(*args, **kwargs)
    finally:
        notes.deactivate()


async def _arun(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    return await _watch(_notes(tool, kwargs), wrapped, args, kwargs)


async def _ainvoke(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """For a sync function, `ainvoke` goes to `run` on a thread, and `arun` is never called."""
    return await _watch(_Notes(), wrapped, args, kwargs)


async def _watch(notes: _Notes, wrapped: Any, args: Any, kwargs: Any) -> Any:
    try:
        CALL.set(notes)
        return await wrapped(*args, **kwargs)
    except asyncio.CancelledError:
        notes.cancelled = True
        raise
    finally:
        notes.deactivate()


def _hook_class(kind: type) -> None:
    for name, hook in (("_run", _SYNC), ("_arun", _ASYNC)):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        # The base class's `_arun` only calls `_run` on a thread.
        if owner.__module__ != "langchain_core.tools.base":
            patching.wrap(owner, name, hook)


def _describe(is_async: bool, wrapped: Any, tool: Any, args: Any, kwargs: Any) -> ToolCall | None:
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool

    around = [context for context in CALL.get().chain() if isinstance(context, _Notes)]
    notes = next((notes for notes in around if notes.tool is not None), None)
    # A static or class method is called without its tool.
    if notes is None or notes.taken or (isinstance(tool, BaseTool) and tool is not notes.tool):
        return None
    tool = notes.tool
    function = getattr(tool, "coroutine" if is_async else "func", wrapped)
    if is_async and function is None and wrapped.__module__.startswith("langchain_core."):
        return None  # It only calls `_run` on a thread.
    notes.taken = True
    configurable = notes.config.get("configurable") or {}
    # A tool with one argument may get it by position. `config` and `run_manager` are LangChain's.
    named = tool._filter_injected_args(kwargs)
    named = {name: value for name, value in named.items() if not _is_config(name, value, notes)}
    properties = _properties(tool)
    arguments = dict(zip([*properties, "input"], args, strict=False)) | named

    def proceed(filled: Mapping[str, Any]) -> Any:
        by_position = dict(zip(properties, args, strict=False))
        placed = [filled.get(name, value) for name, value in by_position.items()]
        others = {name: filled[name] for name in filled if name not in by_position}
        return wrapped(*placed, *args[len(placed) :], **{**kwargs, **others})

    def refuse(refusal: Refused) -> Any:
        answer: Any = str(refusal)
        if notes.call_id is not None:
            answer = ToolMessage(answer, tool_call_id=notes.call_id, name=tool.name, status="error")
        return (answer, None) if tool.response_format == "content_and_artifact" else answer

    def is_error(result: Any) -> bool:
        message = result[0] if isinstance(result, tuple) and result else result
        return isinstance(message, ToolMessage) and message.status == "error"

    hints = tool.metadata
    for key in ("mcp", "tool", "annotations"):
        hints = hints.get(key) if isinstance(hints, Mapping) else None
    return ToolCall(
        framework="langchain",
        name=tool.name,
        arguments=arguments,
        proceed=proceed,
        refuse=refuse,
        is_error=is_error,
        _result_form=partial(_result_form, tool, function),
        abandoned=lambda: any(notes.cancelled for notes in around),
        call_id=notes.call_id,
        conversation_id=configurable.get("thread_id"),
        _read_turn=partial(langgraph_turn, configurable),
        schema={"properties": properties},
        read_only=is_read_only(hints or tool.metadata),
        context=configurable,
        span=_openinference_span(),
        function=function,
        # LangChain's MCP tools may have their server's prefix, and do not say so.
        forwards_to=None if is_langchain_mcp(function) else tool.name,
        _siblings=langchain_siblings.of(tool, notes.config),
    )


def _result_form(tool: Any, function: object) -> ResultForm:
    from langchain_core.messages import ToolMessage

    def unwrap(result: Any) -> Any:
        """A message names the call that it answers, so LangChain must make a repeat its own."""
        return result.content if isinstance(result, ToolMessage) else result

    if tool.response_format != "content_and_artifact":
        return ResultForm(ADAPTER.name, return_annotation(function), unwrap)

    def with_artifact(value: Any) -> Any:
        return value if isinstance(value, tuple) else (value, None)

    annotation = return_annotation(function)
    pair = (
        annotation if get_origin(annotation) is tuple and not is_langchain_mcp(function) else None
    )
    return ResultForm(ADAPTER.name, pair or tuple[Any, Any], wrap=with_artifact)


def _properties(tool: Any) -> Mapping[str, Any]:
    """A tool runs even if its schema lists no properties, or has no JSON form."""
    try:
        return dict(tool.args)
    except Exception as error:  # noqa: BLE001
        reraise_interruption(error)
        return {}


def _is_config(name: str, value: Any, notes: _Notes) -> bool:
    """The config may have any name, and a tool may have an argument of its own called `config`."""
    return value is notes.config or (name == "config" and not notes.config and not value)


def _openinference_span() -> Any:
    """OpenInference never makes its span the current one."""
    module = sys.modules.get("openinference.instrumentation.langchain")
    with contained("looking for OpenInference's span"):
        if module and module.LangChainInstrumentor().is_instrumented_by_opentelemetry:
            return module.get_current_span()
    return None


_SYNC = sync_hook(partial(_describe, False))
_ASYNC = async_hook(partial(_describe, True))

ADAPTER = Adapter(
    "langchain",
    ("langchain-core",),
    lambda _: (
        Hook("langchain_core.tools.base", "BaseTool.run", _run),
        Hook("langchain_core.tools.base", "BaseTool.arun", _arun),
        Hook("langchain_core.tools.structured", "StructuredTool.ainvoke", _ainvoke),
        *langchain_siblings.hooks(),
    ),
    tested_with="langchain-core 1.9",
)

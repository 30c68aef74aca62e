"""Strands Agents: every kind of tool, whether the model calls it or `agent.tool.NAME` does.

A tool's call is a stream of events that ends with its result. The guarded call runs in a task of
its own, and hands over the events one at a time.
"""

import asyncio
import copy
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any

from otel_effects.instrumentation.adapters.made_up_ids import may_be_retried
from otel_effects.instrumentation.adapters.mcp.compat import is_read_only
from otel_effects.instrumentation.adapters.shared import class_defining, unread_stream
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import CALL_ID, refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.runtime.transcript import Message, turn_of

_Send = Callable[[Any], Awaitable[None]]


class _Stream:
    """One call's events. `result` reads them as if the tool were a function."""

    def __init__(self, run_tool: Any, args: Any, kwargs: Any, send: _Send) -> None:
        self._run_tool, self._args, self._kwargs, self._send = run_tool, args, kwargs, send
        self.last: Any = None  # The event that has ended the stream.
        self.raised: BaseException | None = None  # What that event stands for, if not a result.

    async def result(self, context: Any) -> Any:
        from strands.interrupt import InterruptException
        from strands.types._events import ToolInterruptEvent, ToolResultEvent

        async with aclosing(self._run_tool(context, *self._args, **self._kwargs)) as events:
            async for event in events:
                if isinstance(event, ToolInterruptEvent):
                    self.last, self.raised = event, InterruptException(event.interrupts[0])
                elif isinstance(event, ToolResultEvent):
                    self.last, self.raised = event, event.exception
                else:
                    await self._send(event)
        if self.raised:
            raise self.raised
        return self.last.tool_result


async def _guarded(run_tool: Any, args: Any, kwargs: Any, send: _Send) -> Any:
    """Gives the last event: the tool's own, unless a refusal or a replay takes its place."""
    from strands.types._events import ToolResultEvent

    stream = _Stream(run_tool, args[1:], kwargs, send)
    try:
        result = await _CALL(stream.result, None, args[:1], {})
    except BaseException as error:
        if error is not stream.raised:
            raise
        return stream.last
    is_own = stream.last and not stream.raised and result is stream.last.tool_result
    return stream.last if is_own else ToolResultEvent(result)


async def _run_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    events: asyncio.Queue[Any] = asyncio.Queue()

    async def send(event: Any) -> None:
        events.put_nowait(event)
        await events.join()  # The tool goes on only when the event has been read, as it would.

    call = asyncio.create_task(_guarded(wrapped, args, kwargs, send))
    call.add_done_callback(events.put_nowait)
    try:
        while (event := await events.get()) is not call:
            yield event
            events.task_done()
    finally:
        if call.cancel():
            await asyncio.wait([call])
    yield call.result()


def _is_error(result: object) -> bool:
    return isinstance(result, dict) and "content" in result and result.get("status") == "error"


def _result_form(call_id: str) -> ResultForm:
    def unwrap(result: Mapping[str, Any]) -> Any:
        return {key: value for key, value in result.items() if key != "toolUseId"}

    def wrap(value: Any) -> Any:
        if not (isinstance(value, dict) and {"status", "content"} <= value.keys()):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            value = {"status": "success", "content": [{"text": text}]}
        return {**value, "toolUseId": call_id}

    return ResultForm(ADAPTER.name, Any, unwrap, wrap)


def _transcript(messages: Iterable[Any]) -> Iterator[Message]:
    for message in messages:
        if any("toolUse" in block or "toolResult" in block for block in message["content"]):
            yield Message("step")
        else:
            yield Message("user" if message["role"] == "user" else "answer", message["content"])


def _sibling(agent: Any, state: dict[str, Any], name: str) -> Sibling | None:
    from strands.types._events import ToolInterruptEvent

    tool = agent.tool_registry.dynamic_tools.get(name) or agent.tool_registry.registry.get(name)
    client = getattr(tool, "mcp_client", None)
    if tool is None or (client and not client._is_session_active()):
        return None

    async def call(arguments: Mapping[str, Any]) -> Any:
        use = {"toolUseId": CALL_ID, "name": name, "input": dict(arguments)}
        *_, last = [event async for event in tool.stream(use, dict(state))]
        if isinstance(last, ToolInterruptEvent):
            for interrupt in last.interrupts:  # The agent must not wait for an answer to these.
                agent._interrupt_state.interrupts.pop(interrupt.id, None)
            refuse_unapproved(name)
        if error := getattr(last, "exception", None):
            raise error
        return getattr(last, "tool_result", last)

    return Sibling(call)


def _describe(result_of: Any, _: Any, args: Any, kwargs: Any) -> ToolCall | None:
    from strands.tools.decorator import DecoratedFunctionTool

    (context,) = args
    tool, use, agent = context.tool, context.tool_use, context.agent
    if tool is None or tool.tool_type == "structured_output":  # The latter is a final answer.
        return None
    arguments = use["input"] if isinstance(use["input"], dict) else {"input": use["input"]}

    def proceed(filled: Mapping[str, Any]) -> Any:
        if not filled:
            return result_of(context)
        changed = copy.copy(context)
        changed.tool_use = {**use, "input": {**arguments, **filled}}
        return result_of(changed)

    call_id, mcp_tool = use["toolUseId"], getattr(tool, "mcp_tool", None)
    refused = {"toolUseId": call_id, "status": "error"}
    runs_function = class_defining(tool, "stream") is DecoratedFunctionTool
    # With no session manager Strands makes up an id, which a retry would not share.
    is_lasting = getattr(agent, "_session_manager", None) or not may_be_retried()
    function = wrap_tool_function(tool, "_tool_func") if runs_function else None
    # Strands never reads a sync generator, and gives only its `repr`.
    unread = function if inspect.isgeneratorfunction(function) else None
    return ToolCall(
        framework=ADAPTER.name,
        name=tool.tool_name,
        arguments=arguments,
        proceed=proceed,
        refuse=lambda refusal: {**refused, "content": [{"text": str(refusal)}]},
        is_error=_is_error,
        _failure=lambda result: unread_stream(tool.tool_name, unread or result),
        _result_form=partial(_result_form, call_id),
        call_id=call_id,
        conversation_id=getattr(agent, "session_id", None) if is_lasting else None,
        _read_turn=lambda: turn_of(_transcript(agent.messages)),
        schema=tool.tool_spec["inputSchema"].get("json"),
        read_only=is_read_only(getattr(mcp_tool, "annotations", None)),
        context=context.invocation_state,
        agent_tools=list(agent.tool_registry.registry),
        function=function,
        forwards_to=mcp_tool.name if mcp_tool else tool.tool_name,
        _siblings=partial(_sibling, agent, context.invocation_state),
    )


_CALL = async_hook(_describe)

ADAPTER = Adapter(
    "strands",
    ("strands-agents",),
    lambda _: (Hook("strands.tools.executors._executor", "_run_tool", _run_tool),),
    tested_with="strands-agents 1.70",
)

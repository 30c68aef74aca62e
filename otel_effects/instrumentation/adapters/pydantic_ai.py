"""pydantic-ai: function toolsets, MCP toolsets and any other."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from otel_effects.instrumentation.adapters.made_up_ids import lasting, may_be_retried, note_made_up
from otel_effects.instrumentation.api import async_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.patching import wrap_tool_function
from otel_effects.instrumentation.siblings import CALL_ID, refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.transcript import Message, turn_of
from otel_effects.telemetry.diagnostics import contained

_FINAL_RESULT = "Final result processed."


def _note_made_up_id(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    conversation_id = wrapped(*args, **kwargs)
    with contained("reading a conversation id"):
        # Only an id that is made up comes out otherwise when the same question is asked again.
        if may_be_retried() and wrapped(*args, **kwargs) != conversation_id:
            note_made_up(conversation_id)
    return conversation_id


@cache
def _refusal_part() -> Any:
    from pydantic_ai.messages import ToolReturnPart

    def as_it_is(name: str) -> Any:
        return lambda part, **_: getattr(ToolReturnPart, name)(part, wrap_if_error=False)

    # A failed result is otherwise shown to the model as an escaped string inside other JSON.
    methods = {name: as_it_is(name) for name in ("model_response_str", "model_response_object")}
    part = type("RefusalPart", (ToolReturnPart,), methods)
    part.__reduce__ = lambda self: (object.__new__, (ToolReturnPart,), vars(self))  # type: ignore[assignment,method-assign,misc]
    return part


def _innermost(tool: Any) -> Any:
    while hasattr(tool, "source_tool"):  # Combined toolsets wrap their members' tools.
        tool = tool.source_tool
    return tool


def _function_of(tool: Any) -> Any:
    schema = getattr(getattr(_innermost(tool), "call_func", None), "__self__", None)
    return (
        wrap_tool_function(schema, "function")
        if type(schema).__name__ == "FunctionSchema"
        else None
    )


def _inner_name(name: str, toolset: Any, tool: Any) -> str:
    """The tool's name in the innermost toolset, followed through each toolset that renames it."""
    from pydantic_ai.toolsets import PrefixedToolset, RenamedToolset

    while toolset is not None:
        if isinstance(toolset, PrefixedToolset):
            name = name.removeprefix(f"{toolset.prefix}_")
        elif isinstance(toolset, RenamedToolset):
            name = toolset.name_map.get(name, name)
        toolset = getattr(toolset, "wrapped", None)
        if toolset is None and hasattr(tool, "source_tool"):  # A combined toolset.
            toolset, tool = tool.source_toolset, tool.source_tool
    return name


def _transcript(messages: Iterable[Any]) -> Iterator[Message]:
    """A structured answer is a call of an output tool, which pydantic-ai itself acknowledges."""
    for message in messages:
        if message.kind == "response":
            calls = any(part.part_kind == "tool-call" for part in message.parts)
            yield Message("step") if calls else Message("answer", message.text)
            continue
        for part in message.parts:
            if part.part_kind == "tool-return" and _is_text(part.content, _FINAL_RESULT):
                yield Message("answer")
            elif part.part_kind == "retry-prompt":
                yield Message("step")
            elif part.part_kind == "user-prompt" and not _came_from_a_tool(message):
                yield Message("user", part.content)


def _is_text(content: object, text: str) -> bool:
    return isinstance(content, str) and content == text


def _came_from_a_tool(request: Any) -> bool:
    """A tool's extra content is sent as a user's prompt, in the request that has the results."""
    return any(
        part.part_kind == "tool-return" and not _is_text(part.content, _FINAL_RESULT)
        for part in request.parts
    )


def _sibling(manager: Any, name: str) -> Sibling | None:
    from pydantic_ai.messages import ToolCallPart

    tool = (manager.tools or {}).get(name)
    if tool is None or not _is_open(_innermost(tool).toolset):
        return None

    async def call(arguments: Mapping[str, Any]) -> Any:
        if tool.tool_def.kind != "function":
            refuse_unapproved(name)
        part = ToolCallPart(name, dict(arguments), CALL_ID)
        context = manager._build_tool_context(part, tool, allow_partial=False)
        validated = await manager._validate_tool_args(part, tool, context, allow_partial=False)
        return await manager.toolset.call_tool(name, validated, context, tool)

    return Sibling(call, needs_loop=not hasattr(_innermost(tool), "call_func"))


def _is_open(toolset: Any) -> bool:
    """An MCP toolset that has been closed would connect again if it were called."""
    while hasattr(toolset, "wrapped"):
        toolset = toolset.wrapped
    return bool(getattr(toolset, "is_running", True))


def _describe(wrapped: Any, manager: Any, args: Any, kwargs: Any) -> ToolCall:
    from pydantic_ai.exceptions import ToolFailed, ToolFailedError

    (validated,) = args
    call, definition = validated.call, validated.tool.tool_def
    function = _function_of(validated.tool)

    def proceed(filled: Mapping[str, Any]) -> Any:
        if not filled:
            return wrapped(*args, **kwargs)
        return wrapped(
            replace(validated, validated_args={**validated.validated_args, **filled}), **kwargs
        )

    def refuse(refusal: Refused) -> Any:
        """As a failure, which spends none of the tool's retry budget."""
        if not kwargs.get("wrap_validation_errors", True):
            raise ToolFailed(str(refusal))
        part = manager._wrap_error_as_failed(
            call.tool_name, call, ToolFailed(str(refusal))
        ).tool_failed
        part.__class__ = _refusal_part()
        raise ToolFailedError(part)

    hints = getattr(definition, "annotations", None)
    return ToolCall(
        framework="pydantic-ai",
        name=call.tool_name,
        # A function's one model argument is flattened for the model, and the config names those.
        arguments=call.args_as_dict() if function else validated.validated_args,
        proceed=proceed,
        refuse=refuse,
        call_id=call.tool_call_id,
        conversation_id=lasting(validated.ctx.conversation_id),
        _read_turn=lambda: turn_of(_transcript(validated.ctx.messages)),
        schema=definition.parameters_json_schema,
        read_only=getattr(hints, "read_only", None) is True,
        context=validated.ctx.deps,
        agent_tools=manager.tools or (),
        function=function,
        forwards_to=_inner_name(call.tool_name, manager.toolset, validated.tool),
        _siblings=partial(_sibling, manager),
    )


ADAPTER = Adapter(
    "pydantic-ai",
    ("pydantic-ai-slim",),
    lambda _: (
        Hook("pydantic_ai.tool_manager", "ToolManager._raw_execute", async_hook(_describe)),
        Hook("pydantic_ai._agent_graph", "resolve_conversation_id", _note_made_up_id),
    ),
    tested_with="pydantic-ai 2.82",
)

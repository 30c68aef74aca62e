"""Agno: the functions, toolkits and MCP tools of an agent or a team."""

import inspect
import weakref
from collections.abc import Mapping
from functools import partial
from types import CellType
from typing import Any

from otel_effects.instrumentation.adapters.made_up_ids import lasting, note_made_up
from otel_effects.instrumentation.adapters.shared import closure_cell, unread_stream, wrap_cell
from otel_effects.instrumentation.api import async_hook, sync_hook
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.instrumentation.patching import function_patch, wrap_tool_function
from otel_effects.instrumentation.siblings import probing_tools, refuse_unapproved
from otel_effects.instrumentation.tool_call import Sibling, ToolCall
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.runtime.transcript import Message, from_openai, turn_of
from otel_effects.telemetry.diagnostics import contained

# Agno turns the failure of an MCP call into an ordinary result, whose text begins so.
_MCP_FAILURES = "Error from MCP tool '", "MCP tool '", "Error: "
# The agent's functions, by the id of each call that the model has made and that still exists.
_functions: dict[int, Mapping[str, Any]] = {}
# For each of Agno's validating wrappers, one like it around the wrapped function.
_rebuilt: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def _note_functions(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    made = wrapped(*args, **kwargs)
    with contained("reading the tools of an Agno agent"):
        if probing_tools():
            functions = inspect.signature(wrapped).bind(*args, **kwargs).arguments.get("functions")
            for call in made if isinstance(made, list) else [made]:
                _functions[id(call)] = functions or {}
                weakref.finalize(call, _functions.pop, id(call), None)
    return made


def _note_made_up_id(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    is_named = True
    with contained("reading a conversation id"):
        agent_or_team, *given = args
        is_named = any([*given[:1], kwargs.get("session_id"), agent_or_team.session_id])
    ids = wrapped(*args, **kwargs)
    with contained("reading a conversation id"):
        if not is_named:
            note_made_up(ids[0])
    return ids


def _function_of(tool: Any) -> Any:
    """The user's function, wrapped inside Agno's validation so that a bad call is no attempt.

    pydantic's wrapper does not let its function be replaced, so another wrapper is built.
    """
    entrypoint = tool.entrypoint
    plain = getattr(entrypoint, "raw_function", None)
    if plain is None or entrypoint.__wrapped__ is not plain:
        return wrap_tool_function(tool, "entrypoint")
    if function_patch(plain):
        return plain
    if not function_patch(getattr(_rebuilt.get(entrypoint), "raw_function", None)):
        if not function_patch(function := wrap_cell(CellType(plain))):
            return function
        _rebuilt[entrypoint] = type(tool)._wrap_callable_uncached(function)
    tool.entrypoint = _rebuilt[entrypoint]
    return tool.entrypoint.raw_function


def _mcp_definition(tool: Any) -> Any:
    is_mcp = getattr(tool.entrypoint, "__module__", None) == "agno.utils.mcp"
    return closure_cell(tool.entrypoint, "tool").cell_contents if is_mcp else None


def _is_mcp_failure(tool: Any, result: Any) -> bool:
    return bool(_mcp_definition(tool)) and result.content.startswith(_MCP_FAILURES)


def _message(message: Any) -> Message:
    fields = "role", "content", "tool_calls"
    return from_openai({field: getattr(message, field) for field in fields})


def _sibling(functions: Mapping[str, Any], name: str) -> Sibling | None:
    from agno.run.authorization import _tool_authorization
    from agno.tools.function import FunctionCall

    if (tool := functions.get(name)) is None or tool.entrypoint is None:
        return None

    def call(arguments: Mapping[str, Any]) -> Any:
        if tool.requires_confirmation or tool.requires_user_input or tool.external_execution:
            refuse_unapproved(name)
        injected = FunctionCall(function=tool, arguments=dict(arguments))._build_entrypoint_args()
        with _tool_authorization(tool):
            return tool.entrypoint(**injected, **arguments)

    async def call_async(arguments: Mapping[str, Any]) -> Any:
        with _tool_authorization(tool):
            result = await call(arguments)
        if _is_mcp_failure(tool, result):
            raise RuntimeError(result.content)
        return result

    if inspect.iscoroutinefunction(tool.entrypoint):
        return Sibling(call_async, needs_loop=bool(_mcp_definition(tool)))
    return Sibling(call)


def _describe(wrapped: Any, call: Any, args: Any, kwargs: Any) -> ToolCall | None:
    from agno.tools.function import FunctionExecutionResult as Outcome

    tool, arguments = call.function, call.arguments or {}
    if tool.entrypoint is None:
        return None
    run, mcp_tool = tool._run_context, _mcp_definition(tool)

    def proceed(filled: Mapping[str, Any]) -> Any:
        if filled:
            call.arguments = {**arguments, **filled}
        return wrapped(*args, **kwargs)

    def refuse(refusal: Refused) -> Any:
        call.result, call.error = None, str(refusal)  # The model reads these, and not the outcome.
        return Outcome(status="failure", error=call.error)

    def replay(value: object) -> Any:
        call.result = value
        return Outcome(status="success", result=value)

    def is_error(outcome: Any) -> bool:
        if not isinstance(outcome, Outcome):  # The function's own result comes here too.
            return False
        return outcome.status == "failure" or _is_mcp_failure(tool, outcome.result)

    functions = _functions.get(id(call))
    return ToolCall(
        framework=ADAPTER.name,
        name=tool.name,
        arguments=arguments,
        proceed=proceed,
        refuse=refuse,
        is_error=is_error,
        _failure=lambda got: unread_stream(
            tool.name, call.result if isinstance(got, Outcome) else got
        ),
        _result_form=lambda: ResultForm(ADAPTER.name, Any, _value_of, replay),
        call_id=call.call_id,
        conversation_id=lasting(getattr(run, "session_id", None)),
        _read_turn=lambda: turn_of(map(_message, getattr(run, "messages", None) or ())),
        schema=tool.parameters,
        context=context_of(run),
        function=None if mcp_tool else _function_of(tool),
        forwards_to=(mcp_tool or tool).name,
        _siblings=partial(_sibling, functions) if functions else None,
    )


def _value_of(outcome: Any) -> Any:
    """The text of an MCP tool's result, unless it has media."""
    result = outcome.result
    is_text = type(result).__name__ == "ToolResult" and not (result.images or result.audios)
    return result.content if is_text else result


def context_of(run: Any) -> dict[str, object]:
    return {"user_id": run.user_id, **(run.dependencies or {})} if run else {}


_MAKE_CALLS = "get_function_calls_to_run", "get_function_call_to_run_from_tool_execution"

ADAPTER = Adapter(
    "agno",
    ("agno",),
    lambda _: (
        Hook("agno.tools.function", "FunctionCall.execute", sync_hook(_describe)),
        Hook("agno.tools.function", "FunctionCall.aexecute", async_hook(_describe)),
        Hook("agno.agent._run", "initialize_session", _note_made_up_id),
        Hook("agno.team._init", "_initialize_session", _note_made_up_id),
        *(
            Hook("agno.models.base", f"Model.{method}", _note_functions, for_probes=True)
            for method in _MAKE_CALLS
        ),
    ),
    tested_with="agno 3.1",
)

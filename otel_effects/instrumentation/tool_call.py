"""How an adapter describes a framework's call of a tool."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opentelemetry.trace import Span

from otel_effects.contracts.registry import Tool
from otel_effects.policy.gate import Gate
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.execution.attempt import RunningAttempt
from otel_effects.runtime.execution.layer import Failure
from otel_effects.runtime.guard.results import ResultForm
from otel_effects.runtime.loops import Loop
from otel_effects.runtime.propagation import RemoteCall, RunOrigin
from otel_effects.runtime.turns import Turn
from otel_effects.telemetry.encode import Attributes


class Sibling(NamedTuple):
    """Another tool, as the caller of a `ToolCall` has it.

    Attributes:
        call: Takes the arguments, and gives the result or an awaitable. It fires none of the
            framework's callbacks, and raises a failure in place of turning it into text.
        needs_loop: The tool uses a connection, so it runs on the caller's event loop or not at all.
        loop: That loop, if the call that has the sibling is not made on it.
    """

    call: Callable[[Mapping[str, Any]], Any]
    needs_loop: bool = False
    loop: Loop | None = None


# Gives None if there is no tool of this name, or if its connection is closed. It must not block.
FindSibling = Callable[[str], Sibling | None]


@dataclass(slots=True, kw_only=True)
class ToolCall:
    """A framework is about to call a tool.

    Attributes:
        framework: Any name. Within one framework, calls are joined only if `function` differs.
        name: The tool's name, as the model and the config know it.
        arguments: As the model gave them, without values that the framework injects.
        proceed: Makes the call. Its argument holds the arguments to add or replace.
        refuse: Turns a refusal into the framework's error result, and returns or raises that.
        is_error: Whether a result reports a failure.
        call_id: The model's id for the call.
        conversation_id: Becomes the run id, unless the call is inside `run()`.
        turn: Names the user's message that the call answers, for `repeats="next_turn"`. It must be
            the same when that work is resumed or retried.
        unfinished_turns: The earlier turns that ended with no final answer.
        schema: The JSON Schema of the arguments, which gives their names and defaults.
        read_only: A hint. It counts only for a tool that nobody has declared.
        context: The object or mapping in which the config's `tenant: {context: NAME}` looks.
        agent_tools: The names of the agent's tools.
        span: The framework's own span for the call, if that is not the current span.
        function: The user's function. If it is declared with `@effect`, that contract holds.
        forwards_to: The name under which `proceed` passes this same call on, such as the tool's
            name without its server's prefix.
        abandoned: Whether the caller has stopped waiting for the result.
    """

    framework: str
    name: str
    arguments: Mapping[str, Any]
    proceed: Callable[[Mapping[str, Any]], Any]
    refuse: Callable[[Refused], Any]
    is_error: Callable[[Any], bool] = lambda _: False
    call_id: str | None = None
    conversation_id: object = None
    turn: object = None
    unfinished_turns: Collection[object] = ()
    schema: Mapping[str, Any] | None = None
    read_only: bool = False
    context: object = None
    agent_tools: Collection[str] = ()
    span: Span | None = None
    function: Callable[..., Any] | None = None
    forwards_to: str | None = None
    abandoned: Callable[[], bool] | None = None

    # The rest is for our own adapters, and is not public.
    _failure: Callable[[Any], Failure | None] | None = None  # Says more than `is_error`.
    _read_turn: Callable[[], Turn | None] | None = None  # Called only if the turn is needed.
    # What `proceed` returns, if that is not what `function` does. Only a replay needs it.
    _result_form: Callable[[], ResultForm] | None = None
    _continues: bool | None = None  # Whether an MCP call answers a request for input.
    _served: bool = False  # An MCP server has received the call.
    # Marks a result that passes for a success, so that the client knows that the call has failed.
    _mark_failed: Callable[[Any], Any] | None = None
    _remote: RemoteCall | None = None  # What the client has put in the request's `_meta`.
    # Gets the call's last attempt, for an adapter that learns only later if the answer arrives.
    _on_end: Callable[[RunningAttempt | None], None] | None = None
    _default_run: tuple[str | None, RunOrigin] = None, RunOrigin.NAMED  # If nothing names one.
    _siblings: FindSibling | None = None  # Called only for a probe that is another tool.
    # A surface brings its own declarations, and answers every exception with a refusal.
    _tool: Tool | None = None
    _gate: Gate | None = None
    _attributes: Attributes | None = None

"""The tools in each request that a pydantic-ai agent makes of a model."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition


async def _request(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with _showing_limits(kwargs):
        return await wrapped(*args, **kwargs)


@asynccontextmanager
async def _stream(wrapped: Any, _: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    async with AsyncExitStack() as stack:
        with _showing_limits(kwargs):
            stream = await stack.enter_async_context(wrapped(*args, **kwargs))
        yield stream


@contextmanager
def _showing_limits(kwargs: Any) -> Iterator[None]:
    """The request is changed in place and put back, because pydantic-ai knows it by identity."""
    plain = None
    with SHOWING:
        request = kwargs["request_context"]
        limited = _limited(request, kwargs["run_context"])
        request.model_request_parameters, plain = limited, request.model_request_parameters
    try:
        yield
    finally:
        if plain is not None and request.model_request_parameters is limited:
            request.model_request_parameters = plain


def _limited(request: Any, run: Any) -> Any:
    parameters = request.model_request_parameters
    caller = principal(framework="pydantic-ai", context=run.deps)
    limit = partial(shown, parameters.function_tools, caller, _read, _copy)
    tools = limit()
    choice = (request.model_settings or {}).get("tool_choice")
    chosen = getattr(choice, "function_tools", choice)
    if isinstance(chosen, list):
        forced = not {tool.name for tool in tools}.issuperset(chosen)
    else:
        forced = choice == "required" and not tools
    return replace(parameters, function_tools=limit(keep_all=True) if forced else tools)


def _read(tool: Any) -> Listed | None:
    if tool.kind == "external":  # The application runs it, outside the agent.
        return None
    return Listed(tool.name, tool.description, tool.parameters_json_schema)


def _copy(tool: Any, definition: Definition) -> Any:
    description = definition.description or tool.description
    return replace(tool, description=description, parameters_json_schema=definition.schema)


ADAPTER = Adapter(
    "pydantic-ai definitions",
    ("pydantic-ai-slim",),
    lambda _: (
        Hook("pydantic_ai._agent_graph", "model_request", _request),
        Hook("pydantic_ai._agent_graph", "model_request_stream", _stream),
        *routing_hooks("pydantic_ai.mcp", "MCPToolset.list_tools"),
    ),
    tested_with="pydantic-ai 2.82",
    shows_limits=True,
)

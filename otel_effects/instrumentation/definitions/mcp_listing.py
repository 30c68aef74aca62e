"""An MCP tool list with the limits in it, and the lists that must stay whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.adapters.mcp import compat
from otel_effects.instrumentation.definitions.shown import Listed
from otel_effects.instrumentation.hooks import Hook, module_exists
from otel_effects.policy.definitions import Definition

# True while the list is for code that routes and validates calls by it, as a framework does.
FOR_ROUTING = ContextVar("otel_effects_listing_for_routing", default=False)


@contextmanager
def for_routing() -> Iterator[None]:
    token = FOR_ROUTING.set(True)
    try:
        yield
    finally:
        FOR_ROUTING.reset(token)


async def _list_for_routing(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with for_routing():
        return await wrapped(*args, **kwargs)


def routing_hooks(module: str, *targets: str) -> list[Hook]:
    """Hooks for the async functions in which a framework lists an MCP server's tools.

    The framework gets every tool with its schema unchanged. It would otherwise answer a call of a
    tool that was left out with an error of its own, in place of the gate's refusal.
    """
    found = targets if module_exists(module) else ()
    return [Hook(module, target, _list_for_routing) for target in found]


def read_tool(tool: Any) -> Listed:
    return Listed(tool.name, tool.description, compat.field(tool, "input_schema", "inputSchema"))


def copy_tool(tool: Any, definition: Definition) -> Any:
    schema = "input_schema" if "input_schema" in type(tool).model_fields else "inputSchema"
    description = definition.description or tool.description
    return tool.model_copy(update={"description": description, schema: definition.schema})


def with_tools(listing: Any, tools: list[Any]) -> Any:
    """A copy of `listing` that has these tools. Under mandates it is marked private, because it
    depends on the caller and no cache may give it to another."""
    update: dict[str, object] = {"tools": tools}
    config = catalog.current
    if config.policy.mandates and "cache_scope" in type(listing).model_fields:
        update["cache_scope"] = "private"
        if isinstance(config.principal_source, tuple):  # One connection may serve many principals.
            update["ttl_ms"] = 0
    return listing.model_copy(update=update)

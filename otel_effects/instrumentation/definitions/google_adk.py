"""The function declarations in each request that a Google ADK agent makes of a model."""

from functools import partial
from typing import Any

from otel_effects.instrumentation.adapters.google_adk import STEERING, context_of
from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook, module_exists
from otel_effects.policy.definitions import Definition


def _call_model(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Each step has a request of its own, and routes calls by `tools_dict`, which stays whole."""
    with SHOWING:
        session, config = args[0].session, args[1].config
        known = {"context": context_of(session), "conversation_id": session.id}
        caller = principal(framework="google-adk", **known)
        calling = config.tool_config and config.tool_config.function_calling_config
        forced = bool(calling and (calling.allowed_function_names or calling.mode == "ANY"))
        limit = partial(shown, caller=caller, read=_read, copy=_copy, keep_all=forced)
        tools = [_limited(tool, limit) for tool in config.tools or ()]
        config.tools = [tool for tool in tools if tool is not None] or None
    return wrapped(*args, **kwargs)


def _limited(tool: Any, limit: Any) -> Any:
    """None if nothing is left in the entry, because Gemini rejects an empty one."""
    if not getattr(tool, "function_declarations", None):
        return tool
    kept = limit(tool.function_declarations)
    limited = tool.model_copy(update={"function_declarations": kept or None})
    return limited if kept or limited.model_dump(exclude_none=True) else None


def _read(declaration: Any) -> Listed | None:
    listed = Listed(declaration.name, declaration.description, declaration.parameters_json_schema)
    return None if declaration.name in STEERING else listed


def _copy(declaration: Any, definition: Definition) -> Any:
    schema = declaration.parameters_json_schema and definition.schema
    changed = {"description": definition.description, "parameters_json_schema": schema}
    return declaration.model_copy(update=changed)


def _hooks(_: str) -> list[Hook]:
    listing = routing_hooks("google.adk.tools.mcp_tool.mcp_toolset", "McpToolset.get_tools")
    flow = "google.adk.flows.llm_flows.base_llm_flow"
    routing = listing if module_exists("mcp") else []
    return [Hook(flow, "BaseLlmFlow._call_llm_async", _call_model), *routing]


ADAPTER = Adapter(
    "google-adk definitions",
    ("google-adk",),
    _hooks,
    tested_with="google-adk 2.17",
    shows_limits=True,
)

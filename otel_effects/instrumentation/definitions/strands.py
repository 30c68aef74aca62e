"""The tool specs in each request that a Strands agent makes of a model."""

from typing import Any

from otel_effects.instrumentation.definitions.mcp_listing import for_routing
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition


def _stream(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with SHOWING:
        messages, specs, *rest = args
        state = kwargs.get("invocation_state") or {}
        registry = getattr(state.get("agent"), "tool_registry", None)
        dynamic = getattr(registry, "dynamic_tools", {})
        answers = {name for name in dynamic if dynamic[name].tool_type == "structured_output"}

        def read(spec: Any) -> Listed | None:
            listed = Listed(spec["name"], spec["description"], spec["inputSchema"].get("json"))
            return None if listed.name in answers else listed

        caller = principal(framework="strands", context=state)
        forced = not {"any", "tool"}.isdisjoint(kwargs.get("tool_choice") or ())
        args = messages, shown(specs or (), caller, read, _copy, keep_all=forced), *rest
    return wrapped(*args, **kwargs)


def _copy(spec: Any, definition: Definition) -> Any:
    schema = {"json": definition.schema} if definition.schema else spec["inputSchema"]
    return {**spec, "description": definition.description, "inputSchema": schema}


def _list_for_routing(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with for_routing():
        return wrapped(*args, **kwargs)


ADAPTER = Adapter(
    "strands definitions",
    ("strands-agents",),
    lambda _: (
        Hook("strands.models._model_proxy", "ModelProxy.stream", _stream),
        Hook("strands.tools.mcp.mcp_client", "MCPClient.list_tools_sync", _list_for_routing),
    ),
    tested_with="strands-agents 1.70",
    shows_limits=True,
)

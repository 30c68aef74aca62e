"""The function tools in each request that a client of Microsoft Agent Framework makes."""

import copy
from typing import Any

from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition


def _get_response(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """The layer that runs the tools is further out, and keeps its own options."""
    with SHOWING:
        options = kwargs.get("options") or {}
        if isinstance(tools := options.get("tools"), list):
            choice = options.get("tool_choice")
            forced = choice not in (None, "auto", "none", {"mode": "auto"}, {"mode": "none"})
            caller = principal(framework="agent-framework")
            limited = shown(tools, caller, _read, _copy, keep_all=forced)
            kwargs = {**kwargs, "options": {**options, "tools": limited}}
    return wrapped(*args, **kwargs)


def _read(tool: Any) -> Listed | None:
    """The application runs a tool that is only declared, outside the agent."""
    from agent_framework import FunctionTool

    if not isinstance(tool, FunctionTool) or tool.declaration_only:
        return None
    return Listed(tool.name, tool.description, tool.parameters())


def _copy(tool: Any, definition: Definition) -> Any:
    limited = copy.copy(tool)
    limited.description, limited._cached_parameters = definition.description, definition.schema
    return limited


ADAPTER = Adapter(
    "agent-framework definitions",
    ("agent-framework-core",),
    lambda _: (
        Hook("agent_framework._clients", "BaseChatClient.get_response", _get_response),
        *routing_hooks("agent_framework._mcp", "MCPTool._load_tools_snapshot"),
    ),
    tested_with="agent-framework-core 1.26",
    shows_limits=True,
)

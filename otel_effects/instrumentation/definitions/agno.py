"""The functions in each request that an Agno agent or team makes of a model."""

from typing import Any

from otel_effects.instrumentation.adapters.agno import context_of
from otel_effects.instrumentation.definitions import provider_forms
from otel_effects.instrumentation.definitions.mcp_listing import routing_hooks
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook, module_exists


def _format_tools(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Only the result goes to the model. Its calls are routed by the functions themselves."""
    formatted = wrapped(*args, **kwargs)
    with SHOWING:
        tools = (args[0] if args else kwargs["tools"]) or ()
        # The application runs an external function, outside the agent.
        run_here = {t.name: t for t in tools if not (isinstance(t, dict) or t.external_execution)}
        if (one := next(iter(run_here.values()), None)) is None:
            return formatted

        def read(tool: Any) -> Listed | None:
            listed = provider_forms.read(tool)
            return listed if listed and listed.name in run_here else None

        caller = principal(framework="agno", context=context_of(one._run_context))
        choice = getattr(one._agent or one._team, "tool_choice", None)
        forced = choice not in (None, "auto", "none")
        return shown(formatted, caller, read, provider_forms.copy, keep_all=forced)
    return formatted


def _hooks(_: str) -> list[Hook]:
    routing = routing_hooks("agno.tools.mcp.mcp", "MCPTools.build_tools")
    formatting = Hook("agno.models.base", "Model._format_tools", _format_tools)
    return [formatting, *(routing if module_exists("mcp") else ())]


ADAPTER = Adapter("agno definitions", ("agno",), _hooks, tested_with="agno 3.1", shows_limits=True)

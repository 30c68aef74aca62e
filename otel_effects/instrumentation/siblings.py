"""Helps an adapter to supply `ToolCall._siblings`: the other tools of the same agent or server."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from otel_effects.contracts.errors import Inconclusive
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.patching import Wrapper
from otel_effects.runtime.context import CALL, CallContext
from otel_effects.runtime.errors import Refused
from otel_effects.runtime.loops import current_loop

CALL_ID = "otel-effects-probe"  # For a framework whose tools need the id of a model's call.

_last_read: tuple[catalog.Catalog | None, dict[str, list[str]]] = None, {}


def probing_tools() -> Mapping[str, list[str]]:
    """For each tool that is a probe in the config in use, the tools that it probes."""
    global _last_read
    config, found = _last_read
    if config is not catalog.current:
        config, found = catalog.current, {}
        for name in config.contracts:
            with suppress(Refused):  # The catalog has logged that the tool is misconfigured.
                probe = config.tool(name, read_only=False).contract.probe
                if probe and probe._tool:
                    found.setdefault(probe._tool, []).append(name)
        _last_read = config, found
    return found


def refuse_unapproved(tool: str) -> NoReturn:
    raise Inconclusive(f"{tool} needs approval, which a probe cannot give; exempt that read")


def refuse_unlisted(tool: str) -> NoReturn:
    """A server's own answer, that it has no such tool, might pass for `not_found`."""
    raise Inconclusive(f"the server does not list {tool}; see probe.tool")


class AgentContext(CallContext):
    """The arguments of a hook further out than the tool's, at which the agent's tools are known."""

    def __init__(self, framework: str, instance: Any, args: Any, kwargs: Any) -> None:
        self.framework, self.instance, self.args, self.kwargs = framework, instance, args, kwargs
        self.loop = current_loop()
        self.outer = CALL.get()
        self.inherit(self.outer)


def agent_around(framework: str) -> AgentContext | None:
    agent = CALL.get().nearest(AgentContext) if probing_tools() else None
    return agent if agent and agent.framework == framework else None


def noting_agent(framework: str) -> Wrapper:
    """A hook for a sync function, which `agent_around` then gives to the tool calls inside it."""

    def hook(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not probing_tools():
            return wrapped(*args, **kwargs)
        agent = AgentContext(framework, instance, args, kwargs)
        try:
            CALL.set(agent)
            return wrapped(*args, **kwargs)
        finally:
            agent.deactivate()

    return hook


def noting_agent_async(framework: str) -> Wrapper:
    async def hook(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        if not probing_tools():
            return await wrapped(*args, **kwargs)
        agent = AgentContext(framework, instance, args, kwargs)
        try:
            CALL.set(agent)
            return await wrapped(*args, **kwargs)
        finally:
            agent.deactivate()

    return hook

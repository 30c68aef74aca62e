"""Helps an adapter to supply `ToolCall._siblings`: the other tools of the same agent or server."""

from collections.abc import Mapping
from typing import Any, NoReturn

from otel_effects.contracts.errors import Inconclusive
from otel_effects.instrumentation import catalog
from otel_effects.instrumentation.patching import Wrapper
from otel_effects.runtime.context import CALL, CallContext
from otel_effects.runtime.loops import current_loop

CALL_ID = "otel-effects-probe"  # For a framework whose tools need the id of a model's call.


def probing_tools() -> Mapping[str, list[str]]:
    """For each tool that is a probe in the config in use, the writes that it probes."""
    return catalog.current.probing_tools


def refuse_unapproved(tool: str) -> NoReturn:
    raise Inconclusive(f"{tool} needs approval, which a probe cannot give; exempt that read")


def refuse_unlisted(tool: str) -> NoReturn:
    """The server is not asked, because its "no such tool" might match the probe's `not_found`."""
    raise Inconclusive(f"the server does not list {tool}; see probe.tool")


class AgentContext(CallContext):
    """A call of the framework's method that runs an agent's tool, with its `self` and arguments.

    An adapter finds the agent's other tools here, if its hook at the tool cannot see them.
    """

    def __init__(self, framework: str, instance: Any, args: Any, kwargs: Any) -> None:
        self.framework, self.instance, self.args, self.kwargs = framework, instance, args, kwargs
        self.loop = current_loop()
        self.outer = CALL.get()
        self.inherit(self.outer)


def agent_around(framework: str) -> AgentContext | None:
    agent = CALL.get().nearest(AgentContext) if probing_tools() else None
    return agent if agent and agent.framework == framework else None


def noting_agent(framework: str) -> Wrapper:
    """A wrapper for a sync method, whose call `agent_around` gives to the tool calls inside it.

    Give its `Hook` `for_probes=True`, because the guard works without it.
    """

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

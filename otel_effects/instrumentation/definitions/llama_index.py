"""The tools that a LlamaIndex agent describes to a model, as functions or in a ReAct prompt."""

import copy
from typing import Any

from otel_effects.instrumentation.adapters.llama_index import HANDOFF
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition

_MAX_DESCRIPTION = 1024  # LlamaIndex raises an error for a longer one.


async def _take_step(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """The agent looks its tools up afresh for each call, so these copies are only described."""
    with SHOWING:
        context, messages, tools, memory = args
        state = await context.store.get("state", default=None)
        caller = principal(framework="llama-index", context=state)
        forced = getattr(agent, "initial_tool_choice", None) is not None
        args = context, messages, shown(tools, caller, _read, _copy, keep_all=forced), memory
    return await wrapped(*args, **kwargs)


def _read(tool: Any) -> Listed | None:
    metadata = tool.metadata
    listed = Listed(metadata.name, metadata.description, metadata.get_parameters_dict())
    return None if metadata.name == HANDOFF else listed


def _copy(tool: Any, definition: Definition) -> Any:
    from llama_index.core.tools import FunctionTool

    metadata = copy.copy(tool.metadata)
    if not len(metadata.description) <= _MAX_DESCRIPTION < len(definition.description):
        metadata.description = definition.description
    metadata.get_parameters_dict = lambda: copy.deepcopy(definition.schema)
    return FunctionTool(fn=tool.call, async_fn=tool.acall, metadata=metadata)


_AGENTS = "llama_index.core.agent.workflow"

ADAPTER = Adapter(
    "llama-index definitions",
    ("llama-index-core",),
    lambda _: (
        Hook(f"{_AGENTS}.function_agent", "FunctionAgent.take_step", _take_step),
        Hook(f"{_AGENTS}.react_agent", "ReActAgent.take_step", _take_step),
    ),
    tested_with="llama-index-core 0.14",
    shows_limits=True,
)

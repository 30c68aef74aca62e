"""The tools that smolagents describes to a model: in its prompts, and as functions."""

import copy
from collections.abc import Iterable
from typing import Any

from otel_effects.instrumentation.adapters.smolagents import FINAL_ANSWER
from otel_effects.instrumentation.definitions.shown import SHOWING, Listed, principal, shown
from otel_effects.instrumentation.hooks import Adapter, Hook
from otel_effects.policy.definitions import Definition


def _functions(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with SHOWING:
        if tools := kwargs.get("tools_to_call_from"):
            forced = isinstance(kwargs.get("tool_choice"), dict)
            kwargs = {**kwargs, "tools_to_call_from": _limited(tools, keep_all=forced)}
    return wrapped(*args, **kwargs)


def _prompt(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    with SHOWING:
        if tools := kwargs.get("variables", {}).get("tools"):
            limited = {tool.name: tool for tool in _limited(tools.values())}
            kwargs = {**kwargs, "variables": {**kwargs["variables"], "tools": limited}}
    return wrapped(*args, **kwargs)


def _limited(tools: Iterable[Any], *, keep_all: bool = False) -> list[Any]:
    caller = principal(framework="smolagents", context=None)
    return shown(tools, caller, _read, _copy, keep_all=keep_all)


def _read(tool: Any) -> Listed | None:
    """A managed agent is no `Tool`, and its calls do not pass the gate."""
    from smolagents.tools import Tool

    if not isinstance(tool, Tool) or tool.name == FINAL_ANSWER:
        return None
    required = [name for name, spec in tool.inputs.items() if not spec.get("nullable")]
    schema = {"type": "object", "properties": tool.inputs, "required": required}
    return Listed(tool.name, tool.description, schema)


def _copy(tool: Any, definition: Definition) -> Any:
    limited = copy.copy(tool)
    limited.description = definition.description
    limited.inputs = copy.deepcopy(definition.schema["properties"])
    for name in definition.schema["required"]:
        limited.inputs[name].pop("nullable", None)  # smolagents marks an optional input so.
    return limited


ADAPTER = Adapter(
    "smolagents definitions",
    ("smolagents",),
    lambda _: (
        Hook("smolagents.models", "Model._prepare_completion_kwargs", _functions),
        Hook("smolagents.agents", "populate_template", _prompt),
    ),
    tested_with="smolagents 1.26",
    shows_limits=True,
)

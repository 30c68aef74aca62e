"""What every framework's hook shares: which tools a model is shown, and with which limits.

A hook changes only a copy, on its way to the model. The framework keeps the tools as they are, so
a call that ignores what was shown still reaches the gate, and is hashed as before.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from otel_effects.instrumentation import catalog
from otel_effects.policy.definitions import Definition, with_limits
from otel_effects.policy.mandates import Principal
from otel_effects.telemetry.diagnostics import contained

_Tool = TypeVar("_Tool")

# A hook reads a framework's objects inside this block, and passes them on unchanged if it fails.
SHOWING = contained("showing the limits in a tool's definition")


class Listed(NamedTuple):
    """A tool, as its framework is about to describe it."""

    name: str  # As the gate will know it.
    description: str | None
    schema: Any
    mandated: bool = True  # False if it is not certain that a mandate applies under this name.


def principal(**known: object) -> Principal | None:
    """The caller, if `known`, some fields of `ToolCall`, is enough to tell."""
    config = catalog.current
    return config.principal_before_call(**known) if config.policy.mandates else None


def shown(
    tools: Iterable[_Tool],
    caller: Principal | None,
    read: Callable[[_Tool], Listed | None],
    copy: Callable[[_Tool, Definition], _Tool],
    *,
    keep_all: bool = False,
) -> list[_Tool]:
    """The tools to send to the caller's model.

    Args:
        read: Gives None for a tool whose calls do not pass the gate, such as a provider's own.
        copy: Makes a copy of a tool that has the given definition.
        keep_all: Leave no tool out. A request that forces a tool fails if that tool is missing.
    """
    policy, result = catalog.current.policy, []
    for tool in tools:
        if (listed := read(tool)) is None:
            result.append(tool)
            continue
        known = caller if listed.mandated else None
        if keep_all or policy.shows(known, listed.name):
            plain = Definition(listed.description or "", listed.schema or {})
            limited = with_limits(policy, known, listed.name, plain)
            result.append(tool if limited is plain else copy(tool, limited))
    return result

"""Reads and copies a tool's definition as the APIs of OpenAI and Anthropic spell it."""

from collections.abc import Collection, Mapping
from typing import Any

from otel_effects.instrumentation.definitions.shown import Listed
from otel_effects.policy.definitions import Definition

_SCHEMA_KEYS = "parameters", "input_schema"


def read(tool: object) -> Listed | None:
    """None for a provider's own tool, and for any other form."""
    body = tool.get("function", tool) if isinstance(tool, Mapping) else None
    if not isinstance(body, Mapping) or "name" not in body:
        return None
    key = next((key for key in _SCHEMA_KEYS if key in body), None)
    if key is None:
        return None
    # Anthropic's strict mode rejects `minimum` and `maximum`, so such a schema is left alone.
    fixed = key == "input_schema" and body.get("strict")
    return Listed(body["name"], body.get("description"), None if fixed else body[key])


def copy(tool: Mapping[str, Any], definition: Definition) -> dict[str, Any]:
    if "function" in tool:
        return {**tool, "function": copy(tool["function"], definition)}
    schema = {key: definition.schema for key in _SCHEMA_KEYS if key in tool and definition.schema}
    return {**tool, "description": definition.description, **schema}


def needs_one_of(choice: object, left_out: Collection[str], *, none_left: bool) -> bool:
    """Whether a request with this `tool_choice` would fail without the tools that are left out."""
    if isinstance(choice, Mapping):
        choice = list(choice.values())
    if isinstance(choice, list):
        return any(needs_one_of(part, left_out, none_left=none_left) for part in choice)
    if none_left and choice in (True, "any", "required"):
        return True
    return isinstance(choice, str) and choice in left_out

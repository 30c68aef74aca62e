"""Reads the JSON Schema that an MCP server gives for a tool."""

from collections.abc import Mapping
from typing import Any

from otel_effects.contracts.paths import dig

_MAX_REFERENCES = 16
_LONGEST_REFERENCE = 200  # In characters. `dig` recurses once for each step of a path.


def resolved(schema: object, whole: Mapping[str, Any]) -> Mapping[str, Any]:
    """Follow a reference within the tool's `whole` schema, and look through "this or null".

    Returns the empty schema, which allows anything, if the references lead nowhere or in a circle.
    """
    for _ in range(_MAX_REFERENCES):
        if not isinstance(schema, Mapping):
            break
        options = schema.get("anyOf")
        kinds = [k for k in options if k != {"type": "null"}] if isinstance(options, list) else []
        if (reference := str(schema.get("$ref"))).startswith("#/"):
            schema = dig(whole, reference[2:].replace("/", ".")[:_LONGEST_REFERENCE])
        elif len(kinds) == 1:
            schema = kinds[0]
        else:
            return schema
    return {}


def required_by(schema: Mapping[str, Any]) -> list[str]:
    """A server in Go may write an empty list as null."""
    return names if isinstance(names := schema.get("required"), list) else []

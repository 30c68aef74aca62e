"""A narrow verb over a broad tool: its definition, and the call that it stands for."""

import json
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from otel_effects.config.proxy import Narrowing
from otel_effects.contracts.contract import Contract
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.json_schema import required_by, resolved
from otel_effects.contracts.validation import suggestion
from otel_effects.core.evidence import ToolClass

META = "otel-effects/verb"


def definition(
    contract: Contract, narrowing: Narrowing, broad: Mapping[str, Any]
) -> dict[str, Any]:
    """Raises `ContractError` if the config does not fit the server's definition of the tool."""
    whole = broad.get("inputSchema") or {}
    for name in narrowing.fixed:
        _schema_at(whole, name)  # A misspelt name would leave the real argument unfixed.
    given = {*narrowing.fixed, *(path.partition(".")[0] for path in narrowing.required.values())}
    if missing := [name for name in required_by(whole) if name not in given]:
        raise ContractError(f"{narrowing.tool} needs {missing[0]}; put it under fixed or required")
    schema = {
        "type": "object",
        "properties": {name: _schema_at(whole, path) for name, path in narrowing.paths.items()},
        "required": list(narrowing.required),
        "additionalProperties": False,
    }
    referred = ("$defs", "definitions") if "$ref" in json.dumps(schema) else ()
    schema |= {key: whole[key] for key in ("$schema", *referred) if key in whole}
    return {
        "name": contract.name,
        "description": narrowing.description,
        "inputSchema": schema,
        **{key: broad[key] for key in ("outputSchema", "execution") if key in broad},
        "annotations": {
            "readOnlyHint": contract.reads,
            "idempotentHint": contract.reads or contract.tool_class is ToolClass.UPSERT,
        },
        "_meta": {META: {"class": contract.tool_class.value, "version": narrowing.version}},
    }


def broad_arguments(narrowing: Narrowing, given: Mapping[str, object]) -> dict[str, Any]:
    """Each of the verb's arguments goes whole to its own place. No other gets through."""
    arguments = deepcopy(narrowing.fixed)
    for name, path in narrowing.paths.items():
        if name in given:
            _put(arguments, path.split("."), given[name])
    return arguments


def _put(holder: Any, steps: list[str], value: object) -> object:
    """`holder`, or a new list or object in place of None, with `value` at the end of `steps`."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(holder, dict) or (holder is None and not step.isdecimal()):
        holder = {} if holder is None else holder
        holder[step] = _put(holder.get(step), rest, value)
        return holder
    holder = [] if holder is None else holder
    holder += [None] * (int(step) + 1 - len(holder))
    holder[int(step)] = _put(holder[int(step)], rest, value)
    return holder


def _schema_at(whole: Mapping[str, Any], path: str) -> Any:
    schema: Any = whole
    for step in path.split("."):
        schema = resolved(schema, whole)
        if step.isdecimal() and "items" in schema:
            schema = schema["items"]
        elif step in (properties := schema.get("properties") or {}):
            schema = properties[step]
        elif properties:
            raise ContractError(f"the tool has no argument {path}; {suggestion(step, properties)}")
        else:
            return {}  # The server does not say what this object holds.
    return schema

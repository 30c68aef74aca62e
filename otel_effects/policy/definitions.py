"""Writes a policy's limits into a tool's definition, so that the model reads them in advance."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from otel_effects.policy.limits import Paging
from otel_effects.policy.mandates import Policy, Principal
from otel_effects.policy.resources import listed_values, objects_in, same_name

_MAX_LISTED = 20


class Definition(NamedTuple):
    description: str
    schema: Mapping[str, Any]  # The JSON Schema of the arguments.


def with_limits(
    policy: Policy, principal: Principal | None, tool: str, definition: Definition
) -> Definition:
    """What the principal's model is to read of the tool. With no principal, what holds for all.

    `definition` is never changed, and is returned itself if the policy has nothing to add, as when
    another layer has stated the same limits. Every default stays, even one that the gate would
    refuse, because a client that reads this schema hashes its calls with the defaults.
    """
    limits, mandate = policy.limits.get(tool), policy.mandate_of(principal)
    if limits is None and not (principal and mandate and mandate.resources):
        return definition
    schema: dict[str, Any] = to_jsonable_python(definition.schema)  # A deep copy.
    if principal and mandate:
        bound = {name: principal.resources.get(name, ()) for name in mandate.resources}
        for holder, name, allowed in _bound_arguments(schema, bound):
            _forbid_null(holder["properties"][name])
            _restrict(holder, name, allowed)
    description = definition.description
    if limits and limits.paging:
        _bound_page_size(schema, limits.paging)
    if limits and (unstated := [s for s in limits.sentences() if s not in description]):
        description = f"{description}\n\n{' '.join(unstated)}".strip()
    limited = Definition(description, schema)
    return definition if limited == definition else limited


def bind_resources(schema: dict[str, Any], bound: Mapping[str, object]) -> None:
    """Hold each argument that is a bound resource to the values that `bound` allows for it."""
    for holder, name, allowed in _bound_arguments(schema, bound):
        _restrict(holder, name, allowed)
        if name in holder.get("required", ()):
            holder["properties"][name].pop("default", None)


def append_description(schema: dict[str, Any], sentence: str) -> None:
    if sentence not in (description := schema.get("description") or ""):
        schema["description"] = f"{description} {sentence}".strip()


def _bound_arguments(
    schema: dict[str, Any], bound: Mapping[str, object]
) -> Iterator[tuple[dict[str, Any], str, object]]:
    """The object that has the argument, the argument's name, and its allowed values."""
    for holder, (resource, allowed) in product(objects_in(schema), bound.items()):
        for name, spec in holder["properties"].items():
            if same_name(name, resource) and isinstance(spec, dict):
                yield holder, name, allowed


def _restrict(holder: dict[str, Any], name: str, allowed: object) -> None:
    schema, texts = holder["properties"][name], sorted(map(str, listed_values(allowed) or ()))
    if schema.get("default") is None or str(schema["default"]) not in texts:
        _require(holder, name)
    if "$ref" in schema:  # OpenAI's strict mode allows no keyword beside a reference.
        schema["anyOf"] = [{"$ref": schema.pop("$ref")}]
    if not texts or len(texts) > _MAX_LISTED:
        append_description(schema, "Only one of your own.")
        return
    append_description(schema, f"Only {' or '.join(texts)}.")
    offered = [text for text in texts if text in schema.get("enum", texts)]
    if schema.get("type") == "string" and offered:  # Providers reject an empty enum.
        schema["enum"] = offered


def _bound_page_size(schema: dict[str, Any], paging: Paging) -> None:
    size = (schema.get("properties") or {}).get(paging.size_argument)
    if not isinstance(size, dict):
        return
    _forbid_null(size)
    if size.get("type") in ("integer", "number"):
        size["maximum"] = min(size.get("maximum", paging.size), paging.size)
        size["minimum"] = min(max(size.get("minimum", 1), 1), size["maximum"])
    default = size.get("default")
    if type(default) is not int or not 1 <= default <= paging.size:
        _require(schema, paging.size_argument)


def _forbid_null(schema: dict[str, Any]) -> None:
    """Turn "X or null" into X. The gate refuses null as a page size and as a bound resource."""
    kinds, options = schema.get("type"), schema.get("anyOf")
    if isinstance(kinds, list) and len(others := [k for k in kinds if k != "null"]) == 1:
        schema["type"] = others[0]
    elif isinstance(options, list):
        others = [option for option in options if option != {"type": "null"}]
        if len(others) == 1 and isinstance(others[0], dict) and "type" in others[0]:
            del schema["anyOf"]
            schema |= {k: v for k, v in others[0].items() if k not in (*schema, "default")}


def _require(holder: dict[str, Any], name: str) -> None:
    """For an argument whose default the gate would refuse."""
    if name not in (required := holder.get("required") or []):
        holder["required"] = [*required, name]

"""Writes a policy's limits into a tool's definition, so that the model reads them in advance."""

from collections.abc import Mapping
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
    """What the principal's model is to read of the tool. `definition` is never changed, and is
    returned itself if the policy has nothing to add."""
    limits, mandate = policy.limits.get(tool), policy.mandate_of(principal)
    if limits is None and not (principal and mandate and mandate.resources):
        return definition
    schema: dict[str, Any] = to_jsonable_python(definition.schema)  # A deep copy.
    if principal and mandate:
        bind_resources(schema, {r: principal.resources.get(r, ()) for r in mandate.resources})
    if limits and limits.paging:
        _bound_page_size(schema, limits.paging)
    stated = f"{definition.description}\n\n{limits}".strip() if limits else definition.description
    limited = Definition(stated, schema)
    return definition if limited == definition else limited


def bind_resources(schema: dict[str, Any], bound: Mapping[str, object]) -> None:
    """Hold each argument that is a bound resource to the values that `bound` allows for it."""
    for holder, (resource, allowed) in product(objects_in(schema), bound.items()):
        for name, spec in holder["properties"].items():
            if same_name(name, resource) and isinstance(spec, dict):
                _restrict(holder, name, allowed)


def append_description(schema: dict[str, Any], sentence: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {sentence}".strip()


def _restrict(holder: dict[str, Any], name: str, allowed: object) -> None:
    schema, texts = holder["properties"][name], sorted(map(str, listed_values(allowed) or ()))
    if str(schema.get("default")) not in texts:
        _require(holder, name)
    if not texts or len(texts) > _MAX_LISTED:
        append_description(schema, "Only one of your own.")
        return
    append_description(schema, f"Only {' or '.join(texts)}.")
    if schema.get("type") == "string":
        schema["enum"] = [text for text in texts if text in schema.get("enum", texts)]


def _bound_page_size(schema: dict[str, Any], paging: Paging) -> None:
    size = (schema.get("properties") or {}).get(paging.size_argument)
    if not isinstance(size, dict):
        return
    size["minimum"] = max(size.get("minimum", 1), 1)
    size["maximum"] = min(size.get("maximum", paging.size), paging.size)
    if size.get("default") not in range(1, paging.size + 1):
        _require(schema, paging.size_argument)


def _require(holder: dict[str, Any], name: str) -> None:
    """For an argument whose default the gate would refuse."""
    if name not in holder.setdefault("required", []):
        holder["properties"][name].pop("default", None)
        holder["required"].append(name)

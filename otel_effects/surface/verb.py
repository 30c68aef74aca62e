"""One verb: a typed function, its effect contract and its limits."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from types import UnionType
from typing import Annotated, Any, Generic, TypeVar, Union, get_args, get_origin

from pydantic_core import to_jsonable_python

from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.registry import MARK, Tool
from otel_effects.core.evidence import ToolClass
from otel_effects.policy.definitions import append_description, bind_resources
from otel_effects.policy.limits import Limits
from otel_effects.policy.resources import names_in
from otel_effects.surface.parameters import Parameters, type_hints

META = "otel-effects/verb"
_Item = TypeVar("_Item")

_ON_REPEATING = {
    ToolClass.READ: "It changes nothing.",
    ToolClass.UPSERT: "Repeating it with the same arguments does no harm.",
    ToolClass.KEYED: "Repeat it only if its error says that it is retryable.",
    ToolClass.ONE_SHOT: "Repeat it only if its error says that it is retryable.",
}


@dataclass(frozen=True)
class Page(Generic[_Item]):
    """What a verb with paging returns. `next_cursor` is None on the last page."""

    items: Sequence[_Item]
    next_cursor: str | int | None = None


class Verb:
    def __init__(self, guarded: Callable[..., Any], limits: Limits, description: str) -> None:
        """`guarded` has been through `@effect`."""
        self.function = guarded
        self.tool: Tool = getattr(guarded, MARK)
        self.contract = contract = self.tool.contract
        self.limits = limits
        self.description = description
        self.is_async = inspect.iscoroutinefunction(guarded)
        self.parameters = Parameters(guarded, limits.paging, hidden=contract.key_argument)
        reads = contract.tool_class is ToolClass.READ
        if not description:
            raise ContractError("description: required for the model, unless there is a docstring")
        if not reads and not self.parameters.schema.get("required"):
            raise ContractError("a write must require at least one argument")
        if limits.paging and not reads:
            raise ContractError("paging: only a read can have paging")
        if reads and not limits.paging and _is_a_list(type_hints(guarded).get("return")):
            raise ContractError(
                "paging: required for a read that returns a list, as in "
                "paging=Paging(size=20, pages_per_run=5)"
            )

    @property
    def argument_names(self) -> Collection[str]:
        """The names of the arguments, and of their members at any depth."""
        return names_in(self.parameters.schema)

    def checked(self, result: object, values: Mapping[str, Any]) -> object:
        """A page that is too long fails, because trimming it would make its cursor skip items."""
        if paging := self.limits.paging:
            if not isinstance(result, Page):
                raise ContractError(f"{self.contract.name} has paging, so it must return a Page")
            if len(result.items) > values[paging.size_argument]:
                raise ContractError(f"{self.contract.name} returned more items than were asked for")
        return result

    def definition(self, bound: Mapping[str, object]) -> dict[str, Any]:
        """The MCP tool definition. `bound` maps each resource to the principal's allowed values."""
        contract, limits = self.contract, self.limits
        schema: dict[str, Any] = to_jsonable_python(self.parameters.schema)  # A deep copy.
        bind_resources(schema, bound)
        if limits.paging:
            cursor = schema["properties"][limits.paging.cursor_argument]
            append_description(cursor, "The last next_cursor.")
        if stated := str(limits):
            schema["description"] = stated
        reads = contract.tool_class is ToolClass.READ
        terms = f"{_ON_REPEATING[contract.tool_class]} {stated}".strip()
        return {
            "name": contract.name,
            "description": f"{self.description}\n\n{terms}",
            "inputSchema": schema,
            "annotations": {
                "readOnlyHint": reads,
                "idempotentHint": reads or contract.tool_class is ToolClass.UPSERT,
                "destructiveHint": not reads,  # No contract says that a write only adds.
            },
            "_meta": {
                META: {
                    "class": contract.tool_class.value,
                    "identity": to_jsonable_python(contract.identity),
                    "probed": contract.probe is not None,
                    "rates": [asdict(rate) for rate in limits.rates],
                    "paging": limits.paging and asdict(limits.paging),
                }
            },
        }


def _is_a_list(hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (Annotated, Union, UnionType):
        return any(map(_is_a_list, parts))
    if kind is tuple:
        return ... in parts
    return kind in (Page, list, set, frozenset, Sequence, Collection, Iterable, Iterator)

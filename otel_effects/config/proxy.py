"""The keys of the config that only `otel-effects proxy` reads."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, PlainValidator, StrictStr, model_validator

from otel_effects.contracts.durations import positive_seconds, seconds
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.paths import check_path
from otel_effects.contracts.validation import Section, on_error, several

_Text = Annotated[StrictStr, Field(min_length=1)]


class ProxySection(Section, frozen=True):
    """The top-level key `proxy`.

    Attributes:
        service: The name under which operations are recorded.
        run: The key of `_meta` under which the host names its run.
        hold: How long a cancellation of an enforced write is held back.
        timeout: How long the server may take to answer an enforced write.
    """

    service: _Text | None = None
    run: _Text = "otel-effects/run"
    hold: Annotated[float, BeforeValidator(seconds)] = 10.0
    timeout: Annotated[float, BeforeValidator(positive_seconds)] = 600.0


def _paths_by_name(given: Any) -> dict[str, str]:
    """A list names arguments that keep their name. A mapping gives each its place."""
    given = several(given)
    if isinstance(given, list | tuple):
        given = {check_path(path).rpartition(".")[2]: path for path in given}
    if not isinstance(given, dict):
        raise ValueError("must be a list of the tool's arguments, or map new names to them")
    return {str(name): check_path(path) for name, path in given.items()}


_Arguments = Annotated[dict[str, str], PlainValidator(_paths_by_name)]
_Fixed = Annotated[
    dict[str, JsonValue],
    on_error("must map arguments to JSON values; in YAML, put a date in quotes"),
]


class Narrowing(Section, frozen=True):
    """A tool's option `narrows`, which makes it a verb over a broad tool of the server.

    Attributes:
        tool: The broad tool.
        fixed: The arguments that every call has.
        required: For each argument that the model must give, its path in the broad tool's.
        optional: The same, for those that the model may leave out.
    """

    tool: _Text
    description: _Text
    version: Annotated[_Text, on_error('must be text, as in "1.0"')] = "1"
    fixed: _Fixed = Field(default_factory=dict)
    required: _Arguments = Field(default_factory=dict)
    optional: _Arguments = Field(default_factory=dict)

    @property
    def paths(self) -> dict[str, str]:
        return self.required | self.optional

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if both := self.required.keys() & self.optional.keys():
            raise ContractError(f"optional: {min(both)} is required too; keep one or the other")
        leaves = dict(_leaves(self.fixed))
        taken = list(leaves)
        for name, path in self.paths.items():
            if other := next((other for other in taken if _overlap(path, other)), None):
                raise ContractError(f"{name}: would overwrite {other}, which is set already")
            taken.append(path)
            for place, value in leaves.items():
                if isinstance(value, str) and f"{{{name}}}" in value:
                    raise ContractError(
                        f"fixed.{place}: is sent as it is, because an argument is never pasted "
                        f"into text; give {name} a place of its own under required"
                    )
        return self


def _leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict | list):
        yield path, value
        return
    for name, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(member, f"{path}.{name}" if path else str(name))


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")

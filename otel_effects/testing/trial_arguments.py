"""The arguments with which a contract is tried."""

import copy
import inspect
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, cast, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from otel_effects.contracts.arguments import Arguments, InvalidArguments
from otel_effects.contracts.errors import ContractError
from otel_effects.contracts.registry import Tool
from otel_effects.core.canonical import is_credential
from otel_effects.runtime.binding import Binder

_JSON = dict, list, str, int, float


def checked_arguments(tool: Tool, given: Mapping[str, Any]) -> dict[str, Any]:
    """Typed arguments with which the tool can be called. Raises `ContractError`."""
    function, name = cast(Callable[..., Any], tool.function), tool.contract.name
    arguments = typed_arguments(name, function, given)
    try:
        values = Binder(function).bind((), arguments, tool.contract.key_argument)
        Arguments(tool.contract, values).identity()
    except (InvalidArguments, TypeError) as error:
        raise ContractError(f"{name}: {error}") from None
    return arguments


def typed_arguments(
    name: str, function: Callable[..., Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """JSON values become what the function's annotations ask for. Raises `ContractError`."""
    if not isinstance(given, Mapping):
        raise ContractError(f"{name}: the arguments must map each name to its value")
    arguments, hints = dict(given), {}
    with suppress(NameError, TypeError):  # Annotations that cannot be read convert nothing.
        hints = get_type_hints(function, include_extras=True)
    for key, parameter in inspect.signature(function).parameters.items():
        if key in given and key in hints and type(given[key]) in _JSON:
            try:
                with suppress(PydanticUserError):
                    arguments[key] = TypeAdapter(hints[key]).validate_python(given[key])
            except ValidationError as error:
                problem = error.errors()[0]
                where = ".".join(map(str, (key, *problem["loc"])))
                raise ContractError(f"{name}: argument {where}: {problem['msg']}") from None
        elif key not in given and isinstance(field := parameter.default, FieldInfo):
            if field.is_required():
                raise ContractError(f"{name}: missing a required argument: {key!r}")
            arguments[key] = field.get_default(call_default_factory=True)
    return arguments


def other_identities(tool: Tool, arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """For each part of the identity that can be changed: its path, and arguments that change it."""
    contract, values = tool.contract, {**tool.defaults, **arguments}
    hashed = (name for name in arguments if name not in (*contract.ignore, contract.key_argument))
    for path in contract.identity_names or [name for name in hashed if not is_credential(name)]:
        name, *steps = path.split(".")
        with suppress(LookupError, TypeError, ValueError):
            changed = _changed(to_jsonable_python(values[name]), steps)
            yield path, checked_arguments(tool, {**arguments, name: changed})


def _changed(value: Any, steps: list[str]) -> Any:
    """The new value is random, so that it does not name something that the provider holds."""
    if steps or isinstance(value, dict | list):
        step, *rest = steps or [[*value][0] if isinstance(value, dict) else "0"]  # noqa: RUF015
        key, value = int(step) if isinstance(value, list) else step, copy.copy(value)
        value[key] = _changed(value[key], rest)
        return value
    if isinstance(value, str):
        return "".join(secrets.choice("0123456789") for _ in range(8)) + value[8:]
    if type(value) in (int, float):
        return value + 10**6 + secrets.randbelow(10**8)
    raise TypeError("only text and numbers are changed")

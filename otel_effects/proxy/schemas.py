"""Checks a value against a JSON Schema that a server has listed."""

from collections.abc import Collection, Iterator, Mapping
from fractions import Fraction
from functools import cache
from typing import Any

from otel_effects.contracts.json_schema import required_by
from otel_effects.telemetry.diagnostics import contained

_MAX_PROBLEM = 300


def problem_with(value: Any, schema: Mapping[str, Any]) -> str | None:
    """It may quote the value, so it is for the host and never for the log.

    A schema that cannot be applied, as with a pattern in JavaScript's dialect, finds no problem.
    """
    from jsonschema import Draft202012Validator, exceptions, validators  # Slow to import.
    from referencing import Registry

    with contained("checking a call against the server's schema"):
        kind = _with_exact_multiples(validators.validator_for(schema, Draft202012Validator))
        # With a registry of its own, the validator fetches no schema that this one refers to.
        errors = kind(schema, registry=Registry()).iter_errors(value)
        if error := exceptions.best_match(errors):
            where = ".".join(map(str, error.absolute_path))
            return f"`{where}`: " * bool(where) + str(error.message)[-_MAX_PROBLEM:]
    return None


def problem_with_call(
    arguments: Mapping[str, Any], schema: Mapping[str, Any], filled: str | None
) -> str | None:
    """As `problem_with`, for a tool's arguments. The guard supplies the one named `filled`."""
    required = [name for name in required_by(schema) if name != filled]
    # Some hosts send null for an argument that the model has left out.
    given = {n: value for n, value in arguments.items() if value is not None or n in required}
    return problem_with(given, {**schema, "required": required})


def lookalike(names: Collection[str], schema: Mapping[str, Any]) -> str | None:
    """A server that ignores case could take `Repo` in place of the `repo` that we have checked."""
    if not isinstance(known := schema.get("properties"), Mapping):
        return None
    folded = {name.casefold(): name for name in known}
    for name in names:
        if name not in known and name.casefold() in folded:
            return f"`{name}` must be spelled `{folded[name.casefold()]}`"
    return None


@cache
def _with_exact_multiples(kind: Any) -> Any:
    """jsonschema divides binary floats, so to it 19.99 is no multiple of 0.01."""
    from jsonschema import ValidationError, validators

    def multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[Exception]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield ValidationError(f"{value} is not a multiple of {step}")

    return validators.extend(kind, {"multipleOf": multiple_of})  # type: ignore[no-untyped-call]

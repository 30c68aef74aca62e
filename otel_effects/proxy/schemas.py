"""Checks a value against a JSON Schema that a server has listed."""

from collections.abc import Mapping
from typing import Any

from otel_effects.telemetry.diagnostics import contained

_MAX_PROBLEM = 300


def problem_with(value: Any, schema: Mapping[str, Any]) -> str | None:
    """It may quote the value, so it is for the host and never for the log.

    A schema that cannot be applied, as with a pattern in JavaScript's dialect, finds no problem.
    """
    from jsonschema import Draft202012Validator, exceptions, validators  # Slow to import.
    from referencing import Registry

    with contained("checking a call against the server's schema"):
        kind = validators.validator_for(schema, Draft202012Validator)
        # With a registry of its own, the validator fetches no schema that this one refers to.
        errors = kind(schema, registry=Registry()).iter_errors(value)
        if error := exceptions.best_match(errors):
            where = ".".join(map(str, error.absolute_path))
            return f"`{where}`: " * bool(where) + str(error.message)[-_MAX_PROBLEM:]
    return None

"""Rules on how much one call can do."""

import re
from collections.abc import Iterator

from otel_effects.lint.clues import is_free_text
from otel_effects.lint.findings import Fault, Severity
from otel_effects.lint.manifest import Tool
from otel_effects.lint.names import CHANGES, DESTROYS, READS, words
from otel_effects.lint.powers import free_power
from otel_effects.lint.schema import Schema, some

_ACTIONS = CHANGES | READS | {"download", "run"}
_FIELD_MAPS = frozenset({
    "attributes", "changes", "data", "fields", "patch", "payload", "properties", "updates",
    "values",
})  # fmt: skip
_SELECTORS = frozenset({"action", "command", "method", "op", "operation", "subcommand", "verb"})
_MANY_OPTIONS = 6
_NARROW = "Replace the tool with one verb for each intent, with typed arguments."


def broad_verb(tool: Tool) -> Iterator[Fault]:
    severity = Severity.WARNING if tool.class_is_stated and not tool.writes else Severity.ERROR
    name = set(words(tool.name))
    maps = [
        k for k, v in tool.arguments.items() if _snake(k) in _FIELD_MAPS and _takes_any_fields(v)
    ]
    optional = tool.arguments.keys() - tool.schema.required
    if power := free_power(tool):
        yield Fault(severity, power, _NARROW)
    elif tool.surely_writes and maps:
        yield Fault(Severity.ERROR, f"The tool writes any field in `{maps[0]}`.", _NARROW)
    elif tool.writes and name & {"edit", "modify", "update"} and len(optional) >= _MANY_OPTIONS:
        reason = f"The tool has {len(optional)} optional changes: {some(sorted(optional))}."
        yield Fault(Severity.WARNING, reason, _NARROW)


def multiplexed_verb(tool: Tool) -> Iterator[Fault]:
    fix = "Make one tool for each operation, so that each is allowed and limited separately."
    for argument in tool.arguments:
        if _snake(argument) not in _SELECTORS:
            continue
        options = _options(tool, argument)
        if (
            not options
            and _snake(argument) in ("action", "operation")
            and tool.writes
            and is_free_text(tool.arguments[argument])
        ):
            yield Fault(Severity.WARNING, f"`{argument}` names any operation, in free text.", fix)
        # A `method` of card or invoice is a detail of one operation.
        if len(options) < 2 or not any(_ACTIONS.intersection(words(o)) for o in options):
            continue
        reason = f"`{argument}` chooses among {len(options)} operations"
        destructive = [option for option in options if DESTROYS.intersection(words(option))]
        # Beside values such as watch and ignore, delete only clears a setting.
        mild = [o for o in options if _ACTIONS.intersection(words(o)) and o not in destructive]
        if not tool.writes:
            yield Fault(Severity.INFO, f"{reason}: {some(options)}.", fix)
        elif destructive and mild:
            reason += f": whoever may {mild[0]} may also {some(destructive)}."
            yield Fault(Severity.ERROR, reason, fix)
        else:
            yield Fault(Severity.WARNING, f"{reason}: {some(options)}.", fix)


def write_requires_nothing(tool: Tool) -> Iterator[Fault]:
    forms = tool.schema.branches
    if not tool.writes or all(f.required or any(f.every("minProperties")) for f in forms):
        return
    name = set(words(tool.name))
    # `log_out` and `mark_all_read` say in their names all that an empty call does.
    intended = (not tool.arguments or "all" in name) and not name & DESTROYS
    yield Fault(
        Severity.ERROR if tool.surely_writes and not intended else Severity.WARNING,
        f"The tool {'writes' if tool.surely_writes else 'may write'}, and accepts an empty call.",
        "Require the arguments that name what the tool changes.",
    )


def open_schema(tool: Tool) -> Iterator[Fault]:
    opened = [
        path
        for path, schema in tool.schema.walk()
        if (not path or (schema.every("type") and "object" in schema.types)) and _is_open(schema)
    ]
    opened += [name for name, schema in tool.arguments.items() if _is_untyped(schema)]
    if opened:
        where = some(dict.fromkeys(f"`{path}`" if path else "the call" for path in opened))
        yield Fault(
            Severity.WARNING if tool.writes else Severity.INFO,
            f"Undeclared fields are accepted in {where}.",
            "Declare each field with its type, and set additionalProperties to false.",
        )


def _snake(name: str) -> str:
    return "_".join(words(name))


def _is_open(schema: Schema) -> bool:
    """A map whose values have a schema is meant to have any keys."""
    return not schema.closed and not any(schema.every("additionalProperties", dict))


def _is_untyped(schema: Schema) -> bool:
    return any(
        not b.every("type") and not b.unresolved and not b.properties
        for b in schema.taking("object")
    )


def _takes_any_fields(schema: Schema) -> bool:
    return any(
        b.every("type") and not (b.properties or b.closed or b.every("propertyNames"))
        for b in schema.taking("object")
    )


def _options(tool: Tool, argument: str) -> list[str]:
    """The values in the schema or, where it gives none, those that the description quotes."""
    options: list[str] = []
    for form in tool.schema.branches:
        for branch in (
            form.properties[argument].taking("string") if argument in form.properties else ()
        ):
            if branch.values is None:
                options += re.findall(r"['\"`](\w+)['\"`]", branch.description)
            else:
                options += [value for value in branch.values.values() if isinstance(value, str)]
    return [option for option in dict.fromkeys(options) if option not in tool.arguments]

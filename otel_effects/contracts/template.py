"""Settings with placeholders: `{argument}`, `{op.id}`, `{op.key}`, `{op.tenant}`, `{env.NAME}`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from string import Formatter
from typing import TYPE_CHECKING, NamedTuple

from otel_effects.contracts.errors import ContractError, Inconclusive
from otel_effects.core.canonical import is_credential

if TYPE_CHECKING:
    from otel_effects.runtime.operation import Operation

_PLACEHOLDER = re.compile(r"op\.(id|key|tenant)|env\.\w+|(?!op\.|env\.)[\w-]+(\.[\w-]+)*")
_FORMS = (
    "write {argument}, {argument.field.0}, {op.id}, {op.key}, {op.tenant} or {env.NAME}, "
    "and {{ for a brace"
)


class Placeholders(NamedTuple):
    """Fills templates in place of an `Operation`, which takes a reading of its key for a use."""

    id: str
    idempotency_key: str
    tenant: str | None
    kept: Mapping[str, object]


class Template:
    """The text is parsed once, so braces in a value are never taken for placeholders."""

    def __init__(self, option: str, text: object) -> None:
        if not isinstance(text, str):
            raise ContractError(f"{option}: must be text; in YAML, put it in quotes")
        try:
            parsed = list(Formatter().parse(text))
        except ValueError:
            raise ContractError(f"{option}: the braces do not pair up; {_FORMS}") from None
        for _, name, spec, conversion in parsed:
            if name is not None and (spec or conversion or not _PLACEHOLDER.fullmatch(name)):
                raise ContractError(f"{option}: has an unknown placeholder; {_FORMS}")
            if name and _is_argument(name) and any(map(is_credential, name.split("."))):
                raise ContractError(
                    f"{option}: {{{name}}} would be stored in the ledger; use {{env.NAME}}"
                )
        self._parts = [(literal, name) for literal, name, _, _ in parsed]
        self.names = [name for _, name in self._parts if name]
        self.is_one_placeholder = [literal for literal, _ in self._parts] == [""]

    def fill(self, source: "Operation | Placeholders", escape: Callable[[str], str] = str) -> str:
        """Raises `Inconclusive` if a placeholder has no value."""
        return "".join(
            literal + (escape(_value(name, source)) if name else "")
            for literal, name in self._parts
        )

    def fill_around(self, gap: str, source: "Operation | Placeholders") -> list[str]:
        """The filled texts before, between and after the placeholders that are named `gap`."""
        texts = [""]
        for literal, name in self._parts:
            texts[-1] += literal + (_value(name, source) if name and name != gap else "")
            if name == gap:
                texts.append("")
        return texts


def templates_of(option: str, given: object) -> dict[str, Template]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ContractError(f"{option}: must map names to text")
    return {name: Template(f"{option}.{name}", text) for name, text in given.items()}


def arguments_of(templates: Iterable[Template]) -> list[str]:
    """The paths into the tool's arguments whose values fill in `templates`."""
    return [name for template in templates for name in template.names if _is_argument(name)]


def as_text(value: object) -> str | None:
    """Text or an integer as text. None for the rest: APIs write floats and booleans differently."""
    return str(value) if isinstance(value, str | int) and not isinstance(value, bool) else None


def _is_argument(name: str) -> bool:
    return not name.startswith(("op.", "env."))


def _value(name: str, source: "Operation | Placeholders") -> str:
    prefix, _, field = name.partition(".")
    value: object
    if _is_argument(name):
        value = source.kept.get(name)
    elif prefix == "env":
        value = os.environ.get(field)
    else:
        value = getattr(source, "idempotency_key" if field == "key" else field)
    if not (text := as_text(value)):
        raise Inconclusive(f"{{{name}}} is not set, is empty, or is neither text nor an integer")
    return text

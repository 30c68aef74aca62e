"""Checks a span's attributes against a msgspec struct whose fields are named after them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from otel_effects.core.evidence import MAX_TEXT
from otel_effects.telemetry.placeholders import WHOLE, is_placeholder
from otel_effects.telemetry.scrubbing import restored

_SURELY_SHORT = MAX_TEXT // 4  # In characters, each of which takes at most four bytes.
_MAX_NUMBER = 10**10  # Three centuries, in seconds.

# The types of a struct's fields, beside `bool`, enums and literals.
Text = Annotated[str, Meta(pattern=rf"\A(?!{WHOLE})[^\0]{{1,{_SURELY_SHORT}}}\Z")]
Texts = tuple[Text, ...]
Seconds = Annotated[float, Meta(ge=0, le=_MAX_NUMBER)]
Count = Annotated[int, Meta(ge=0, le=_MAX_NUMBER)]
Ordinal = Annotated[int, Meta(ge=1, le=_MAX_NUMBER)]

_Choice = TypeVar("_Choice", bound=str)
_Schema = TypeVar("_Schema", bound=Struct)


class Malformed(ValueError):
    """A span has `effect.kind` but is not valid. The message names an attribute, never a value."""

    def __init__(self, attribute: str, problem: str) -> None:
        super().__init__(f"{attribute} {problem}")
        self.attribute = attribute


def validate(attributes: Mapping[str, object], schema: type[_Schema]) -> _Schema:
    """Raises `Malformed`.

    msgspec checks the usual span in one call. What it refuses is read attribute by attribute,
    which names the fault, or accepts a rare valid form: empty or long text, 2.0 for a count, or
    a scrubbed value that a verdict can do without.
    """
    try:
        return msgspec.convert(attributes, schema)
    except (msgspec.ValidationError, UnicodeError):
        reader, values = AttributeReader(restored(attributes)), {}
    for field, read in _readers(schema):
        if (value := read(reader, field.encode_name)) is not None:
            values[field.name] = value
        elif field.required:
            raise Malformed(field.encode_name, "is missing")
    return schema(**values)


@cache
def _readers(schema: type[Struct]) -> list[tuple[msgspec.structs.FieldInfo, Callable[..., Any]]]:
    return [(field, _reader_for(field.type)) for field in msgspec.structs.fields(schema)]


def _reader_for(kind: Any) -> Callable[..., Any]:
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    readers: dict[Any, Callable[..., Any]] = {
        Text: AttributeReader.text,
        Texts: AttributeReader.texts,
        Seconds: AttributeReader.number,
        Count: AttributeReader.count,
        Ordinal: partial(AttributeReader.count, minimum=1),
        bool: AttributeReader.flag,
    }
    choices = get_args(kind) if get_origin(kind) is Literal else kind
    return readers.get(kind) or partial(AttributeReader.choice, choices=choices)


class AttributeReader:
    """Each method raises `Malformed` if the attribute is present and has the wrong type."""

    def __init__(self, attributes: Mapping[str, object]) -> None:
        self._attributes = attributes
        self._get = attributes.get

    def text(self, name: str) -> str | None:
        value = self._get(name)
        if is_placeholder(value):
            raise Malformed(name, "was scrubbed; let it through the scrubbing")
        if type(value) is str and len(value) <= _SURELY_SHORT and "\0" not in value:
            return value or None
        return None if value is None else checked_text(name, value) or None

    def texts(self, name: str) -> tuple[str, ...]:
        if (values := self._get(name)) is None:
            return ()
        if not isinstance(values, list | tuple):
            raise Malformed(name, "must be an array of strings")
        return tuple(checked_text(name, value) for value in values)

    def choice(self, name: str, choices: Iterable[_Choice]) -> _Choice | None:
        if (text := self.text(name)) is None:
            return None
        if (found := _by_value(choices).get(text)) is None:  # type: ignore[arg-type]
            raise Malformed(name, f"must be one of {', '.join(choices)}")
        return found  # type: ignore[no-any-return]

    def number(self, name: str) -> float | None:
        value = self._get(name)
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise Malformed(name, "must be a number")
        if not 0 <= value <= _MAX_NUMBER:
            raise Malformed(name, f"must be from 0 to {_MAX_NUMBER}")
        return float(value)

    def count(self, name: str, minimum: int = 0) -> int | None:
        value = self.number(name)
        if value is not None and (value < minimum or not value.is_integer()):
            raise Malformed(name, f"must be a whole number of at least {minimum}")
        return None if value is None else int(value)

    def flag(self, name: str) -> bool | None:
        if name not in self._attributes:
            return None
        if not isinstance(value := self._get(name), bool):
            raise Malformed(name, "must be a boolean")
        return value


@cache
def _by_value(choices: Iterable[str]) -> dict[str, Any]:
    """Many times faster than calling an enum class."""
    return {str(choice): choice for choice in choices}


def checked_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise Malformed(name, "must be a string")
    if len(value.encode(errors="replace")) > MAX_TEXT:
        raise Malformed(name, f"is longer than {MAX_TEXT} bytes")
    if "\0" in value:
        raise Malformed(name, "holds a NUL character")
    return value

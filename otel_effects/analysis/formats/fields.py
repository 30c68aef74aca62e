"""Reads the fields that the formats have in common. Each function raises `BadRecord`."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from otel_effects.analysis.reading.records import BadRecord
from otel_effects.core.identity import derived_id
from otel_effects.telemetry.json_size import MAX_VALUES, has_more_values

TRACE_ID, SPAN_ID = 32, 16  # In hex digits.
MAX_VALUE_DEPTH = 64
TOO_DEEP = f"an attribute is nested more than {MAX_VALUE_DEPTH} levels deep"
_MAX_LITERAL = 1_000_000
_HEX = re.compile("[0-9a-f]+")
_WORD = re.compile("[a-z0-9_-]+")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_EARLIEST, _LATEST = 10**9, 10**10  # In seconds: the years 2001 and 2286.
_RAISED = re.compile(
    r"((?:\w+\.)*\w*(?:Error|Exception|Timeout|Interrupt|Exit|Denied|Required|Deferred))(?:[(:]|$)"
)


def text(value: object) -> str:
    """Replaces lone surrogates, which JSON allows and UTF-8 encoders reject."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() else _SURROGATE.sub("\ufffd", value)


def hex_id(value: object, digits: int, name: str) -> str:
    """Jaeger, Zipkin and Tempo may leave out leading zeros."""
    found = text(value).lower().removeprefix("0x")
    if len(found) > digits or not _HEX.fullmatch(found):
        raise BadRecord(f"{name} is missing or not hex")
    return found.zfill(digits)


def parent_id(value: object, name: str) -> str | None:
    found = hex_id(value, SPAN_ID, name) if value else ""
    return found if found.strip("0") else None


def any_id(value: object, digits: int, name: str) -> str:
    """An id that need not be OpenTelemetry's. A UUID keeps its last digits, because the first
    ones of version 7 are a time. Other text becomes a digest."""
    if not (found := text(value)):
        raise BadRecord(f"{name} is missing")
    if _ROUNDED.fullmatch(found):
        raise BadRecord(f"a spreadsheet has rounded {name}; use the file as it was exported")
    plain = found.replace("-", "").lower()
    is_hex = len(plain) in (digits, TRACE_ID) and _HEX.fullmatch(plain)
    return (plain if is_hex else derived_id(found))[-digits:]


def microseconds(value: object, name: str) -> int:
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if 0 <= (count := int(value)) < _LATEST * 10**6:
                return count
    raise BadRecord(f"{name} must be a count of microseconds")


def timestamp(value: object, name: str) -> float:
    """ISO 8601, in UTC unless it says otherwise; or a count since 1970, as pandas writes it.
    A count's unit follows from its size, since only one unit gives a year near ours."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and not value.isdecimal() and ":" in value:
            moment = datetime.fromisoformat(value.strip())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            if 0 <= seconds < _LATEST:
                return seconds
        elif isinstance(value, int | float | str):
            for unit in (1, 10**3, 10**6, 10**9):
                if _EARLIEST <= (seconds := float(value) / unit) < _LATEST:
                    return seconds
    raise BadRecord(f"{name} must be a time in ISO 8601, as in 2026-01-31T09:30:00Z")


def mapping(value: object, name: str) -> dict[str, Any]:
    """An object, which CSV and some exports give as text."""
    found = parsed(value) if isinstance(value, str) and value else value or {}
    if not isinstance(found, dict):
        raise BadRecord(f"{name} must be an object")
    return found


def objects(value: object, name: str) -> list[dict[str, Any]]:
    found = parsed(value) if isinstance(value, str) and value else value or []
    if not isinstance(found, list) or not all(isinstance(item, dict) for item in found):
        raise BadRecord(f"{name} must be an array of objects")
    return found


def parsed(source: str) -> object:
    """The value that `source` spells in JSON or in Python, or else `source` itself."""
    if len(source) > MAX_VALUES and has_more_values(source.encode(errors="replace"), MAX_VALUES):
        raise BadRecord(f"a field has more than the limit of {MAX_VALUES} values")
    with suppress(ValueError, RecursionError):
        return json.loads(source)
    faults = ValueError, TypeError, SyntaxError, RecursionError, MemoryError
    if len(source) <= _MAX_LITERAL:
        with suppress(*faults), warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(source)
    return source


def attributes(pairs: Iterable[tuple[object, object]]) -> dict[str, Any]:
    return {text(key): _checked(value, 0) for key, value in pairs if value is not None}


def _checked(value: object, depth: int) -> object:
    if depth > MAX_VALUE_DEPTH:
        raise BadRecord(TOO_DEEP)
    if isinstance(value, str):
        return text(value)
    if isinstance(value, Mapping):
        return {text(key): _checked(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_checked(item, depth + 1) for item in value]
    return value


def word(value: object, name: str) -> str:
    """A record's kind, in lower case. New kinds may come, but a garbled one may hide a call."""
    if not _WORD.fullmatch(found := text(value).strip().lower()):
        raise BadRecord(f"{name} must be one word")
    return found


def raised_in(message: object) -> str | None:
    """The exception class with which an error message starts, for formats that keep no events."""
    found = _RAISED.match(text(message)[:200])
    return found[1] if found else None


def is_error(status: object, name: str) -> bool:
    """A status that is not known must not pass for a success."""
    if (found := text(status).upper()) not in ("UNSET", "OK", "ERROR"):
        raise BadRecord(f"{name} must be UNSET, OK or ERROR")
    return found == "ERROR"


def json_text(value: object) -> str | None:
    """Arguments as a producer writes them in an attribute. An export may hold them parsed."""
    if value is None or isinstance(value, str):
        return text(value) or None
    try:
        return json.dumps(value, default=repr)
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None

"""Evidence from the `effect.*` attributes of a span, which any language may have written.

An attribute of the wrong type makes the whole span malformed. Reading the rest of it could turn,
say, a probe with an unreadable `lag` into proof.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any, TypeVar

from otel_effects.core.describe import Subject
from otel_effects.core.evidence import (
    DEFAULT_DEADLINE,
    WRITES,
    Attempt,
    Authority,
    Evidence,
    Outcome,
    Reading,
    Resolution,
    Ruling,
    Terms,
    ToolClass,
    Transport,
)
from otel_effects.telemetry import attributes as names
from otel_effects.telemetry.span_data import SpanData

MAX_TEXT = 1024
_MAX_NUMBER = 10**10  # Three centuries, in seconds.

_Choice = TypeVar("_Choice", bound=StrEnum)
_Value = TypeVar("_Value")


class Malformed(ValueError):
    """A span claims to be evidence and is not. The message names an attribute, never a value."""


class _Kind(StrEnum):
    ATTEMPT = "attempt"
    PROBE = "probe"
    RESOLUTION = "resolution"
    OUTCOME = "outcome"
    VERDICT = "verdict"


class _Met(StrEnum):
    MET = "met"
    UNMET = "unmet"


def decode(span: SpanData) -> tuple[Subject, Evidence] | None:
    """The evidence in a span, or None if it claims to hold none."""
    read = _Reader(span.attributes)
    kind = read.choice(names.KIND, _Kind)
    if kind is None or kind is _Kind.VERDICT:
        return None
    subject = Subject(
        id=_required(names.OPERATION_ID, read.text(names.OPERATION_ID)),
        service=span.service,
        tool=read.text(names.TOOL_NAME) or "",
        tool_class=read.choice(names.TOOL_CLASS, ToolClass) or ToolClass.UNKNOWN,
        run_id=read.text(names.RUN_ID),
    )
    common = {
        "id": read.text(names.EVIDENCE_ID) or span.id.span,
        "start": read.number(names.START) or span.start,
        "end": read.number(names.END) or span.end,
        "span": span.id,
    }
    try:
        return subject, _evidence(kind, read, subject, common)
    except ValueError as error:
        raise Malformed(str(error)) from None


def better_subject(known: Subject | None, new: Subject, evidence: Evidence) -> Subject:
    """An attempt says what an operation is, and a declared one says it best. A probe may come
    from another service."""
    if known is None:
        return new
    informed = new.tool_class in WRITES or known.tool_class not in WRITES
    return new if isinstance(evidence, Attempt) and informed else known


def _evidence(kind: _Kind, read: "_Reader", subject: Subject, common: dict[str, Any]) -> Evidence:
    if kind is _Kind.ATTEMPT:
        return Attempt(
            **common,
            transport=_required(names.TRANSPORT, read.choice(names.TRANSPORT, Transport)),
            request_hash=_required(names.REQUEST_HASH, read.text(names.REQUEST_HASH)),
            tool_class=subject.tool_class,
            key=read.text(names.IDEMPOTENCY_KEY),
            number=read.count(names.ATTEMPT),
            ref=read.text(names.REF),
            receipt_hash=read.text(names.RECEIPT_HASH),
            error_type=read.text(names.REFUSAL) or read.text(names.ERROR_TYPE),
            terms=_terms(read),
        )
    if kind is _Kind.PROBE:
        return Reading(
            **common,
            authority=_required(names.AUTHORITY, read.choice(names.AUTHORITY, Authority)),
            matches=read.count(names.MATCHES),
            refs=read.texts(names.REFS),
            lag=read.number(names.LAG) or 0.0,
            request_hash=read.text(names.REQUEST_HASH),
        )
    if kind is _Kind.RESOLUTION:
        ruling = _required(names.RESOLUTION, read.choice(names.RESOLUTION, Ruling))
        return Resolution(**common, ruling=ruling, by=read.text(names.RESOLVED_BY))
    met = _required(names.OUTCOME, read.choice(names.OUTCOME, _Met))
    return Outcome(**common, met=met is _Met.MET)


def _terms(read: "_Reader") -> Terms:
    deadline = read.number(names.CONTRACT + "deadline")
    return Terms(
        settle=read.number(names.CONTRACT + "settle"),
        key_window=read.number(names.CONTRACT + "key_window"),
        deadline=DEFAULT_DEADLINE if deadline is None else deadline,
        max_attempts=read.count(names.CONTRACT + "max_attempts"),
        irreversible=read.flag(names.CONTRACT + "irreversible", default=False),
        resend=read.flag(names.CONTRACT + "resend", default=True),
        probed=read.flag(names.CONTRACT + "probed", default=False),
        checks_outcome=read.flag(names.CONTRACT + "checks_outcome", default=False),
    )


def _required(name: str, value: _Value | None) -> _Value:
    if value is None:
        raise Malformed(f"{name} is missing")
    return value


class _Reader:
    def __init__(self, attributes: Mapping[str, object]) -> None:
        self._get = attributes.get

    def text(self, name: str) -> str | None:
        value = self._get(name)
        return None if value is None else _text(name, value) or None

    def texts(self, name: str) -> tuple[str, ...]:
        values = self._get(name, ())
        if not isinstance(values, list | tuple):
            raise Malformed(f"{name} must be an array of strings")
        return tuple(_text(name, value) for value in values)

    def choice(self, name: str, choices: type[_Choice]) -> _Choice | None:
        text = self.text(name)
        try:
            return None if text is None else choices(text)
        except ValueError:
            raise Malformed(f"{name} must be one of {', '.join(choices)}") from None

    def number(self, name: str) -> float | None:
        value = self._get(name)
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise Malformed(f"{name} must be a number")
        if not 0 <= value <= _MAX_NUMBER:
            raise Malformed(f"{name} must be from 0 to {_MAX_NUMBER}")
        return float(value)

    def count(self, name: str) -> int | None:
        value = self.number(name)
        if value is not None and not value.is_integer():
            raise Malformed(f"{name} must be a whole number")
        return None if value is None else int(value)

    def flag(self, name: str, *, default: bool) -> bool:
        value = self._get(name, default)
        if not isinstance(value, bool):
            raise Malformed(f"{name} must be a boolean")
        return value


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise Malformed(f"{name} must be a string")
    if len(value) > MAX_TEXT:
        raise Malformed(f"{name} is longer than {MAX_TEXT} characters")
    return value

"""Parses JSON that is too large, or on too many lines, to be parsed at once.

A large document comes out as several small ones of the same shape, each with some of the records.
"""

from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import ijson

from otel_effects.analysis.reading.envelopes import (
    LISTS,
    REQUEST_LISTS,
    SCOPES,
    SPAN_LISTS,
    WRAPPERS,
    Located,
)
from otel_effects.analysis.reading.records import (
    MAX_DEPTH,
    MAX_RECORD_BYTES,
    TOO_DEEP,
    TOO_LARGE,
    BadRecord,
)

INVALID = "invalid JSON"
_PART_BYTES = 1024 * 1024
# JSON lets a scope, a resource or Jaeger's processes follow their spans. Spans wait this long.
_WAIT_FOR_SCOPE, _WAIT_FOR_SERVICE = 8 * 1024 * 1024, 32 * 1024 * 1024
_SERVICES = ("resource", "processes")
_SLICE = 64 * 1024


class _Open(NamedTuple):
    """An array or object whose end has not been read."""

    value: Any
    key: str | None  # Its key in the object around it.
    groups: bool  # It is an envelope, an envelope's list, or an item of that list.


class Document:
    """Feed it bytes until it is `complete`. Raises `BadRecord`."""

    def __init__(self) -> None:
        self._events = ijson.sendable_list()
        self._parser = ijson.basic_parse_coro(self._events, multiple_values=True)
        self._open: list[_Open] = []
        self._key = ""
        self._bytes = self._record_began = self._part_began = 0
        self._gave_up_on: object = None  # The envelope whose spans left without their service.

    @property
    def complete(self) -> bool:
        return not self._open

    @property
    def is_between_records(self) -> bool:
        return bool(self._open) and _lists_records(self._open[-1])

    @property
    def is_request(self) -> bool:
        return any(frame.key == "resourceSpans" for frame in self._open[1:2])

    def feed(self, data: bytes, line: int) -> Iterator[object]:
        """Yields the parts that `data` completes. Use each part before taking the next."""
        for offset in range(0, len(data), _SLICE):
            piece, fault = data[offset : offset + _SLICE], None
            self._bytes += len(piece)
            if self._bytes - self._record_began > MAX_RECORD_BYTES:
                raise BadRecord(TOO_LARGE)
            try:
                self._parser.send(piece)
            except (ijson.JSONError, ValueError, ArithmeticError) as error:
                fault = BadRecord(f"{INVALID} ({_first_line(error)})")
            yield from self._build(line)
            if fault:
                raise fault

    def abandon(self) -> tuple[object, object]:
        """Stop early. Returns a last part with the whole records, and the unfinished record."""
        with suppress(ijson.JSONError, ValueError):  # Or the parser complains when collected.
            self._parser.close()
        for depth, frame in enumerate(self._open):
            if isinstance(frame.value, dict) and not self._is_envelope(depth):
                if depth and _lists_records(around := self._open[depth - 1]):
                    return self._open[0].value, around.value.pop()
                return ([], frame.value) if depth == 0 else (self._open[0].value, None)
        return self._open[0].value if self._open else [], None

    def _is_envelope(self, depth: int) -> bool:
        wraps = any(frame.key in WRAPPERS for frame in self._open[depth + 1 : depth + 2])
        return wraps or not LISTS.isdisjoint(self._open[depth].value)

    def _build(self, line: int) -> Iterator[object]:
        stack = self._open
        for event, value in self._events:
            if event == "map_key":
                self._key = value
                if value in _SERVICES and stack[-1].value is self._gave_up_on:
                    raise BadRecord(f"{value} comes too long after its spans; put it first")
            elif event in ("start_map", "start_array"):
                self._begin(event == "start_map", line)
            elif event in ("end_map", "end_array"):
                closed = stack.pop()
                if not stack:
                    self._record_began = self._part_began = self._bytes
                    yield closed.value
                elif closed.groups and isinstance(stack[-1].value, list):
                    self._record_began = self._bytes
                    if self._part_is_due():
                        yield stack[0].value
                        self._forget_records()
            elif stack:
                self._add(float(value) if type(value) is Decimal else value)
        self._events.clear()

    def _begin(self, is_object: bool, line: int) -> None:
        key, groups = None, True
        if self._open:
            around = self._open[-1]
            groups = around.groups
            if isinstance(around.value, dict):
                key = self._key
                lists = REQUEST_LISTS if around.key in WRAPPERS else LISTS
                groups = groups and key in (WRAPPERS if is_object else lists)
        value: Any = (Located() if groups else {}) if is_object else []
        if groups and is_object:
            value.line = line
        if self._open:
            self._add(value)
        self._open.append(_Open(value, key, groups))
        if len(self._open) > MAX_DEPTH:
            raise BadRecord(TOO_DEEP)

    def _add(self, value: object) -> None:
        around = self._open[-1].value
        if type(around) is list:
            around.append(value)
        else:
            around[self._key] = value

    def _part_is_due(self) -> bool:
        held = self._bytes - self._part_began
        if held < _PART_BYTES:
            return False
        outermost = next((n for n, frame in enumerate(self._open) if frame.key in SPAN_LISTS), None)
        if outermost is None:
            return True
        envelope = self._open[outermost - 1].value
        if any(key in envelope for key in _SERVICES):
            knows_scope = any(key in self._open[-2].value for key in SCOPES)
            return knows_scope or held > _WAIT_FOR_SCOPE
        if held > _WAIT_FOR_SERVICE:
            self._gave_up_on = envelope
        return self._gave_up_on is envelope

    def _forget_records(self) -> None:
        """Keep only the open envelopes, with what they say of the records to come."""
        self._part_began = self._bytes
        inner = None
        for frame in reversed(self._open):
            if isinstance(frame.value, list):
                frame.value[:] = [] if inner is None else [inner]
            else:
                for key in LISTS.intersection(frame.value):
                    if frame.value[key] is not inner:
                        frame.value[key] = None
            inner = frame.value


def _lists_records(frame: _Open) -> bool:
    return frame.groups and isinstance(frame.value, list)


def _first_line(error: Exception) -> str:
    """The parser's later lines quote the input."""
    detail = error.args[0]
    text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(detail)
    return text.splitlines()[0].rpartition("error: ")[2].strip(" .")

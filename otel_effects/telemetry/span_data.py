"""A finished span, whatever it was read from."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from otel_effects.core.evidence import SpanId

NANOSECONDS = 10**9


class SpanEvent(NamedTuple):
    name: str
    attributes: Mapping[str, object]


class SpanData(Struct, kw_only=True):
    service: str
    name: str
    id: SpanId
    start: float
    end: float
    attributes: Mapping[str, object]
    parent: str | None = None
    scope: str = ""
    failed: bool = False
    exception_type: str | None = None
    # In order. Some producers put a tool's arguments in one. A reader may leave out `exception`.
    events: tuple[SpanEvent, ...] = ()


def nanoseconds(seconds: float) -> int:
    """Exact for whole microseconds, so that a span's times equal the ledger's."""
    return round(seconds * 10**6) * 1000

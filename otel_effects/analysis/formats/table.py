"""The formats, and how each is told from the others: by the keys of a record."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

from otel_effects.analysis.formats import (
    console,
    jaeger,
    langfuse,
    langsmith,
    otlp,
    phoenix,
    zipkin,
)
from otel_effects.analysis.reading.records import Record
from otel_effects.telemetry.span_data import SpanData


class Format(StrEnum):
    OTLP = "otlp"
    PROTOBUF = "protobuf"
    TEMPO = "tempo"
    JAEGER = "jaeger"
    ZIPKIN = "zipkin"
    CONSOLE = "console"
    PHOENIX = "phoenix"
    LANGFUSE = "langfuse"
    LANGSMITH = "langsmith"


# The first that recognises a record reads it. Tempo's records are a dialect of OTLP's.
_MODULES = {
    Format.OTLP: otlp,
    Format.JAEGER: jaeger,
    Format.LANGSMITH: langsmith,
    Format.PHOENIX: phoenix,
    Format.CONSOLE: console,
    Format.LANGFUSE: langfuse,
    Format.ZIPKIN: zipkin,
    Format.TEMPO: otlp,
}
READERS: dict[Format, Callable[[Record], SpanData]] = {f: m.read for f, m in _MODULES.items()}


def format_of(record: dict[str, Any]) -> Format | None:
    return next((name for name, module in _MODULES.items() if module.recognises(record)), None)

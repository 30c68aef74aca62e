"""Writes spans as the Collector's file exporter does, so that `analyze` can be tried on them."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult


def _hex_ids(fields: dict[str, Any]) -> dict[str, Any]:
    """OTLP/JSON spells ids in hex, where protobuf's own JSON uses base64."""
    for name in fields.keys() & {"traceId", "spanId", "parentSpanId"}:
        fields[name] = base64.b64decode(fields[name]).hex()
    return fields


class TraceFile(SpanExporter):
    def __init__(self, path: Path) -> None:
        self._path = path

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        text = MessageToJson(encode_spans(spans), use_integers_for_enums=True)
        with self._path.open("a") as file:
            file.write(json.dumps(json.loads(text, object_hook=_hex_ids)) + "\n")
        return SpanExportResult.SUCCESS
